"""The smoke test's flags. `ezpz test` checks them before it launches, and without torch."""

import argparse

SIZES = {
    "train-iters": (200, "training steps"),
    "batch-size": (128, "samples in a step, for each rank"),
    "tp": (1, "ranks in a tensor-parallel group"),
    "pp": (1, "ranks in a pipeline-parallel group"),
    "cp": (1, "ranks in a context-parallel group"),
    "warmup": (5, "first steps to leave out of the metrics"),
    "log-freq": (1, "record metrics every N steps"),
    "print-freq": (10, "print them every N steps"),
}
DTYPES = ("bf16", "bfloat16", "fp16", "float16", "half", "fp32", "float32")


def whole_number(text: str) -> int:
    if not text.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def positive(text: str) -> int:
    if not whole_number(text):
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def widths(text: str) -> list[int]:
    return [positive(width) for width in text.strip("[]").split(",")]


def make_parser(prog: str | None = None, epilog: str | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog,
        description="Train a small network, and fail unless it learns and all ranks agree.",
        epilog=epilog,
        allow_abbrev=False,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    for name, (default, meaning) in SIZES.items():
        kind = whole_number if name == "warmup" else positive
        parser.add_argument(f"--{name}", type=kind, default=default, metavar="N", help=meaning)
    parser.add_argument("--dtype", default="bf16", choices=DTYPES, help="of the arithmetic")
    parser.add_argument("--layer-sizes", type=widths, default="512,256,128", help="hidden widths")
    return parser
