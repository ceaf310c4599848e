"""The import paths, commands, flags, shell functions and variables that users rely on.

A name is here because a user page of a release shows it, or because one of the two replaced tools
has it. Later releases may add to these lists, and never take from them.
"""

import ast
import importlib
import importlib.metadata
import importlib.util
import re
import shlex

import pytest

from support import LIBRARY, ROOT, ezpz, run

MODULES = """configs data data.distributed data.hf data.llama data.text data.vision dist distributed
    history launch log profile test_dist tp utils examples.checkpoint examples.finetune examples.fsdp
    examples.minimal examples.rpc examples.send_recv examples.tensor_parallel examples.test"""
SHELL_FUNCTIONS = """ezpz_activate_venv ezpz_get_machine_name ezpz_get_num_gpus_per_host
    ezpz_get_num_gpus_total ezpz_get_num_hosts ezpz_get_pbs_nodefile_from_hostname
    ezpz_get_scheduler_type ezpz_get_tstamp ezpz_install ezpz_launch ezpz_load_modules
    ezpz_load_modules_aurora ezpz_load_modules_polaris ezpz_load_modules_sunspot ezpz_print_hosts
    ezpz_setup ezpz_setup_conda ezpz_setup_env ezpz_setup_job ezpz_setup_python ezpz_setup_xpu
    ezpz_load_new_pt_modules_aurora ezpz_sync launch log_message"""
COMMAND_FLAGS = {
    "doctor": "--json --timeout",
    "kill": "--run --all-nodes --hostfile --signal --dry-run",
    "plot": "--metric -m --warmup --out -o",
    "stage": "--src --dst --hostfile --compress --copy --dry-run",
    "submit": """-N --nodes -t --time -q --queue -p --partition -A --account --filesystems
        --job-name --scheduler --option --env --launch --no-launch --follow --dry-run""",
    "test": """--train-iters --batch-size --layer-sizes --dtype --tp --pp --cp --warmup --log-freq
        --print-freq""",
    **dict.fromkeys(("report", "stacks", "tar-env", "yeet", "yeet-env"), "--help"),
    **{f"machines {name}": "--help" for name in ("show", "check", "draft")},
}
LAUNCH_FLAGS = [
    *(f"{flag} 3" for flag in ("-n", "-np", "--n", "--np", "--nproc", "--nprocs", "--world_size")),
    *(f"{flag} 3" for flag in ("-ppn", "--ppn", "--nproc_per_node", "--nproc-per-node", "-npernode")),
    *(f"{flag} 1" for flag in ("--nhosts", "-nh", "--nh", "--nhost", "--nnode", "--nnodes")),
    *("--hostfile hosts", "-x A=1", "--cpu-bind none", "--launcher local", "--preload", "--stage"),
    *("--timeout 9", "--grace 1", "--retries 1", "--auto-retry", "--label", "--log-ranks"),
    *("--auto-retry --spare-nodes auto", "--auto-retry --max-failover-retries 1", "--stdin-rank 1"),
    *("--filter x", "--quiet", "--dry-run", "--preload=json"),
]  # fmt: skip
SETTINGS = """EZPZ_MACHINE EZPZ_MACHINES EZPZ_SCHEDULER EZPZ_SCHEDULER_TIMEOUT HOSTFILE NGPU_PER_HOST
    EZPZ_TORCH EZPZ_SOURCE EZPZ_LAUNCHER CPU_BIND WORLD_SIZE MASTER_ADDR MASTER_PORT OMP_NUM_THREADS
    EZPZ_RUNS_DIR EZPZ_LATE_AFTER EZPZ_SILENT_AFTER EZPZ_NODE_TIMEOUT EZPZ_SCRATCH EZPZ_SETUP_ENV
    PBS_ACCOUNT PROJECT TORCH_DEVICE TORCH_BACKEND TORCH_DDP_TIMEOUT EZPZ_LOG_LEVEL NO_COLOR
    EZPZ_LOG_FROM_ALL_RANKS EZPZ_TRACKER_BACKENDS EZPZ_LOCAL_HISTORY EZPZ_NO_DISTRIBUTED_HISTORY
    EZPZ_HF_SAMPLE_SEED EZPZ_CONTAINER_RUNTIME EZPZ_SAVE_TIMEOUT EZPZ_NO_CLAIMS EZPZ_NO_PROBE
    EZPZ_PORT_RANGE"""
JOB_EXPORTS = "NHOSTS NGPU_PER_HOST NGPUS GPU_TYPE HOSTFILE WORKING_DIR DIST_LAUNCH LAUNCH"
RANK_VARIABLES = """RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE GROUP_RANK GROUP_WORLD_SIZE
    MASTER_ADDR MASTER_PORT TORCHELASTIC_RUN_ID EZPZ_RUN_DIR EZPZ_ATTEMPT TORCHELASTIC_RESTART_COUNT
    EZPZ_RUN_COMMAND OMP_NUM_THREADS"""


def test_import_paths():
    assert [name for name in MODULES.split() if not importlib.util.find_spec(f"ezpz.{name}")] == []
    assert callable(importlib.import_module("ezpz.launch").run)


def test_entry_points():
    scripts = importlib.metadata.distribution("ezpz-env").entry_points
    for name in ("ezpz", "ezpz-env", "ezpz-launch", "ezpz-test", "ezpz-yeet-env", "torchrun_slurm"):
        assert callable(scripts[name].load())


@pytest.mark.parametrize("command", COMMAND_FLAGS)
def test_commands_and_their_flags(tmp_path, command):
    shown = ezpz(*command.split(), "--help", cwd=tmp_path, env={"COLUMNS": 200}).stdout
    assert set(re.findall(r"-[\w-]+", shown)) >= set(COMMAND_FLAGS[command].split())


@pytest.mark.parametrize("flags", LAUNCH_FLAGS)
def test_launch_flags_are_not_taken_for_the_launchers(flags):
    from ezpz.plan.options import parse_options

    options = parse_options([*shlex.split(flags), "--", "true"])
    assert (options.command, options.launcher_flags) == (["true"], [])
    assert options != parse_options(["true"])


@pytest.mark.parametrize("library", [LIBRARY, ROOT / "src/ezpz/bin/utils.sh"], ids=lambda p: p.name)
def test_shell_functions_and_exports(tmp_path, library):
    script = 'source "$0" && ezpz_setup_job && compgen -A function && compgen -e'
    names = run(["bash", "-c", script, library], tmp_path).stdout.split()
    assert set(names) >= {*SHELL_FUNCTIONS.split(), *JOB_EXPORTS.split()}


def test_a_ranks_variables(tmp_path):
    listing = ezpz("launch", "--launcher", "local", "-n", 1, "env", cwd=tmp_path).stdout
    assert set(re.findall(r"(?m)^(\w+)=", listing)) >= set(RANK_VARIABLES.split())


def variables_in_python(source):
    """The strings that are a variable's name and nothing else, so no comment, docstring or message."""
    strings = (node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant))
    return {text for text in strings if isinstance(text, str) and re.fullmatch(r"[A-Z_]+", text)}


def variables_in_shell(library):
    """The variables that its functions expand. bash prints a function without its comments."""
    functions = run(["bash", "-c", 'source "$0"; declare -f', library], ROOT).stdout
    return set(re.findall(r"\$\{([A-Z_]+):?[-+]", functions))  # as one that may be unset is read


def test_a_variable_that_is_only_mentioned_does_not_count_as_read(tmp_path):
    python = '"""Set A."""\nget("READ")  # "B"\nfail("unset C")'
    (tmp_path / "lib.sh").write_text('f() {\n  # ${A-}\n  echo "${READ:-1}" "unset B"\n}')
    assert variables_in_python(python) == variables_in_shell(tmp_path / "lib.sh") == {"READ"}


def test_each_setting_is_still_documented_and_read():
    """The tests of each feature check what its setting does. This catches a renamed one."""
    read = variables_in_shell(LIBRARY)
    for file in ROOT.glob("src/**/*.py"):
        read |= variables_in_python(file.read_text())
    manual = set(re.findall(r"`(\w+)`", (ROOT / "docs/variables.md").read_text()))
    assert set(SETTINGS.split()) - (read & manual) == set()
