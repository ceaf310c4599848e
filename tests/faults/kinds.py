"""Every kind of fault: how to launch it, and what its verdict must say."""

from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
IDLE, GRACE, COLLECTIVE_TIMEOUT = 5, 2, 3
# The timeouts of the training jobs. Their ranks may lag each other by seconds on a busy machine.
PATIENT, NEVER = 12, 1800


class Fault(NamedTuple):
    status: int | None  # None for any but 0
    cause: str  # a regex for what follows the host in the first line
    flags: str = ""
    allowance: int = 0  # seconds that must pass before the job can end
    mentions: tuple[str, ...] = ()  # regexes for the whole verdict
    omits: str = ""  # a regex that the verdict must not match
    logged: str = ""  # a regex for the output before the verdict
    blame: str = "culprit"  # or "program", "nobody", or "warning" where the launch ends with 0
    wrapper: str = ""  # a bash script that gets the command as its arguments
    program: str = "program.py"
    arguments: str = ""
    modules: str = "torch"  # for --preload


def line_of(marker, program="program.py"):
    lines = (HERE / program).read_text().splitlines()
    number = next(n for n, line in enumerate(lines, 1) if line.endswith(f"# {marker}"))
    return rf"{program}:{number}\b"


def in_training(marker):
    return (line_of(marker, "training.py"),)


NAN = "ValueError: loss is nan"
HANGS = "(hangs|never entered)"
LEFT = "(ended early with status 0|ending early)"  # Python may take seconds to shut down
SCRIPT = '"$@"; exit $?'

BASIC = {
    "raise": Fault(1, NAN),
    "raise-busy": Fault(1, NAN),
    "kill": Fault(137, "killed by SIGKILL"),
    "hang": Fault(124, HANGS, "--timeout {idle}", IDLE, (line_of("hang"),)),
    "absent": Fault(124, f"never reached .*{line_of('absent')}", "--timeout {idle}", IDLE),
    "import": Fault(1, "ModuleNotFoundError: No module named 'a_module_that_is_missing'"),
    "port": Fault(1, r"port 23456 \(MASTER_PORT\) is taken", "-x MASTER_PORT=23456"),
    "crash": Fault(139, "killed by SIGSEGV"),
    "exit": Fault(7, "exit code 7"),
    "leave": Fault(1, LEFT),
    "ignore-term": Fault(1, NAN, f"--grace {GRACE}", GRACE),
    "hang-timeout": Fault(1, HANGS, "", COLLECTIVE_TIMEOUT, (line_of("hang"),)),
    "absent-timeout": Fault(1, f"never reached .*{line_of('absent')}", "", COLLECTIVE_TIMEOUT),
}

RAISED = Fault(1, NAN, logged="loss is nan")
HUNG = Fault(1, HANGS, allowance=PATIENT, mentions=in_training("hang"))
# Gloo aborts one rank, and not always the culprit, when the sizes of a collective differ.
MISMATCHED = Fault(None, "(called|passed)", allowance=PATIENT)
TRAINING = {
    "raise": RAISED,
    "finally": RAISED,
    "finally-blocks": RAISED._replace(allowance=PATIENT),
    "exit-handler": RAISED,
    "thread": RAISED,
    "excepthook": RAISED,
    "sys-exit": Fault(3, "", mentions=(NAN,)),
    "exit-message": Fault(1, ".*loss is nan"),
    "wrapper": RAISED._replace(wrapper=SCRIPT),
    "tee": Fault(0, NAN, blame="warning", wrapper='"$@" 2>&1 | tee log-$RANK'),
    "wrapped": RAISED._replace(cause="", mentions=(NAN,)),
    "wrapped-timeout": HUNG,
    "caught-then-raise": RAISED._replace(omits="KeyError"),
    "caught-then-kill": Fault(137, "killed by SIGKILL", omits="KeyError"),
    "kill": Fault(137, "killed by SIGKILL"),
    "crash": Fault(139, "killed by SIGSEGV"),
    "leave": Fault(1, LEFT),
    "all-ranks": Fault(1, "KeyError: 'lr'", mentions=("all 4 ranks",), blame="program"),
    "state-dict": Fault(1, "state_dict", mentions=("all 4 ranks", "Missing key"), blame="program"),
    "checkpoint": Fault(1, "", modules="torch.distributed.checkpoint"),
    "absent": Fault(1, "never reached", allowance=PATIENT, mentions=in_training("absent")),
    "hang": HUNG,
    "stall": HUNG._replace(status=124, flags=f"--stall-timeout {PATIENT}"),
    "extra-collective": MISMATCHED._replace(mentions=in_training("extra-collective")),
    "other-collective": MISMATCHED._replace(
        cause="called all_gather", mentions=in_training("other-collective")
    ),
    "other-size": MISMATCHED._replace(mentions=in_training("other-size")),
    "other-type": MISMATCHED._replace(mentions=in_training("other-type")),
    "subgroup-hang": HUNG,
    "subgroup-collective": MISMATCHED._replace(
        cause="called all_gather", mentions=in_training("other-collective")
    ),
    "pipeline-hang": HUNG,
    "worker-error": Fault(1, "FileNotFoundError", mentions=("shard-0007",)),
    # A rank that is fetching a batch meets the broken connection before torch's own check does.
    "worker-kill": Fault(1, "(.*DataLoader worker|Connection\\w+Error|EOFError)"),
    "worker-hang": HUNG._replace(cause="", mentions=in_training("worker-hang")),
}
# A wrapper rules out --preload, and four imports of a framework cost too much.
UNDER_FRAMEWORKS = (
    *("raise", "finally", "excepthook", "sys-exit", "wrapped", "caught-then-raise", "all-ranks"),
    *("kill", "absent", "hang", "stall", "extra-collective", "other-collective"),
    *("worker-error", "worker-hang"),
)
LOOP_MODULES = {
    "ddp": "torch._dynamo",
    "lightning": "torch._dynamo,lightning",
    "trainer": "transformers.trainer,transformers.models.gpt2.modeling_gpt2",
}

IN_LOADER = Fault(None, HANGS)
FAKE_NCCL = {
    "out-of-memory": Fault(1, "torch.OutOfMemoryError: CUDA out of memory"),
    "out-of-memory-finally": Fault(None, "torch.OutOfMemoryError: CUDA out of memory"),
    "nccl-out-of-memory": Fault(1, "", mentions=("Cuda failure 2 'out of memory'",)),
    "ecc": Fault(134, ".*uncorrectable ECC error"),
    "illegal-access": Fault(134, ".*illegal memory access"),
    "loader-hang": IN_LOADER._replace(mentions=(r"\b10[012]\d\b",)),
    "loader-hang-in-wrapper": IN_LOADER._replace(wrapper=SCRIPT),
    "communicator-aborted": IN_LOADER,
    "heartbeat-monitor": IN_LOADER,
    "other-collective": Fault(None, "called (?i:broadcast)"),
    "other-size": Fault(None, "called", mentions=("4,?000",)),
    "link": Fault(None, "", mentions=(r"192\.0\.2\.9", "network"), blame="nobody"),
    "gpu-hang": Fault(None, "", mentions=("GPU",), blame="nobody"),
}


def training_fault(loop, kind):
    fault = TRAINING[kind]
    timeout = PATIENT if fault.allowance and kind != "stall" else NEVER
    return fault._replace(
        program="training.py",
        arguments=f"{loop} {timeout}",
        modules=f"{fault.modules},{LOOP_MODULES[loop]}",
    )


FAULTS = {
    **BASIC,
    **{f"ddp/{kind}": training_fault("ddp", kind) for kind in TRAINING},
    **{
        f"{loop}/{kind}": training_fault(loop, kind)
        for loop in ("lightning", "trainer")
        for kind in UNDER_FRAMEWORKS
    },
    **{
        f"fake-nccl/{kind}": fault._replace(program="fake_nccl.py", modules="json")
        for kind, fault in FAKE_NCCL.items()
    },
}
