"""The smoke test's flags. `ezpz test` checks them before it launches, and without torch."""

import argparse
from collections.abc import Callable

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


def dtype(text: str) -> str:
    if text not in DTYPES:
        raise argparse.ArgumentTypeError(f"choose from {', '.join(DTYPES)}")
    return text


# Each flag with the name of its value; then its reader, default and meaning.
FLAGS: dict[str, tuple[Callable[[str], object], str, str]] = {
    "--train-iters N": (positive, "200", "training steps"),
    "--batch-size N": (positive, "128", "samples in a step, for each rank"),
    "--layer-sizes N,N,...": (widths, "512,256,128", "widths of the hidden layers"),
    "--dtype NAME": (dtype, "bf16", "bf16, fp16 or fp32"),
    "--tp N": (positive, "1", "ranks in a tensor-parallel group"),
    "--pp N": (positive, "1", "ranks in a pipeline-parallel group"),
    "--cp N": (positive, "1", "ranks in a context-parallel group"),
    "--warmup N": (whole_number, "5", "first steps to leave out of the metrics"),
    "--log-freq N": (positive, "1", "record metrics every N steps"),
    "--print-freq N": (positive, "10", "print them every N steps"),
}


def make_parser(prog: str | None = None) -> argparse.ArgumentParser:
    about = "Train a small network, and fail unless it learns and all ranks agree."
    parser = argparse.ArgumentParser(prog, "%(prog)s [FLAGS]", about, allow_abbrev=False)
    for flag, (read, default, meaning) in FLAGS.items():
        name, value = flag.split()
        text = f"{meaning} (default: {default})"
        parser.add_argument(name, type=read, default=default, metavar=value, help=text)
    return parser
