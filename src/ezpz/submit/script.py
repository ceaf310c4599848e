"""A request as a job script. Pure: it reads nothing and starts nothing."""

import os
import re
import shlex
from collections.abc import Mapping

from ezpz.store.run_folder import SUBMISSION
from ezpz.store.submission import STARTED_JOBS, last_line
from ezpz.submit.environment import SEARCH_PATHS, Environment
from ezpz.submit.request import Request

# Slurm may send the warning a minute early, which would leave a short job no time to work.
WARNING_SECONDS, SHORTEST_WARNED = 120, 600
# With this argument, the script of an --until-done run does the job's own work.
INSIDE = "--inside"
# These would also change the job script and ezpz itself, so -x gives them to the ranks alone.
_RANK_ONLY = re.compile(r"PATH|HOME|LD_\w+|PYTHON\w+|\w+_VISIBLE_DEVICES")
_SLURM_TASK = "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"
_SLURM_SHAPE = r"-[cnGs]|--(ntasks|cpus-per|gpus|gres|exclusive|oversubscribe)"


def log_name(request: Request, job: str, task: str = "*") -> str:
    return f"{request.name}-{job}_{task}.log" if _is_array(request) else f"{request.name}-{job}.log"


def chosen_outputs(request: Request) -> tuple[str, ...]:
    """Return Slurm's patterns for the log and for the errors, if the user has chosen either."""
    text, files = " ".join(request.options * (request.scheduler == "slurm")), {}
    flag = r"""(?:^| )(?:-([oe]) ?|--(o|e)(?:utput|rror)[= ])('[^']*'|"[^"]*"|\S+)"""
    for short, long, file in re.findall(flag, text):
        files[short or long] = file.strip("'\"")
    usual = log_name(request, "%A", "%a")
    return tuple(filter(None, (files.get("o", usual), files.get("e")))) if files else ()


def _is_array(request: Request) -> bool:
    return request.scheduler == "slurm" and _has(request, "-a|--array")


def job_script(request: Request, stem: str) -> str:
    """Return the script. `stem` is the submission's files' absolute path, less their suffix."""
    slurm = request.scheduler == "slurm"
    job = "$SLURM_JOB_ID" if slurm else "${PBS_JOBID%%.*}"
    if slurm:
        lines = ["#!/bin/bash", *(f"#SBATCH {option}" for option in _slurm_options(request)), ""]
    else:
        lines = ["#!/bin/bash -l", *(f"#PBS {option}" for option in _pbs_options(request)), ""]
    if _is_warned(request):
        lines.append("trap '' USR1 # the wall-time warning is for the ranks")
    lines.append(f"cd {quote(request.directory)} || exit")
    if not slurm:  # PBS may hold its own output file back until the job ends
        lines.append(f'exec >>"{log_name(request, job)}" 2>&1')
    lines.append(f"export {SUBMISSION}={quote(stem)}")
    # until_done.py keeps the record of its jobs, and has the last word.
    lines += [_hand_over(request, stem)] if request.max_jobs else _keep_record(request, job)
    fail = " || exit" if request.max_jobs else " || _ezpz_exit $?"
    lines.append(f"source {quote(request.library)}{fail}")
    lines += _set_up(request.environment, fail, inherits=slurm)
    if private_variables(request):
        lines.append(f"source {quote(stem + '.env')}{fail}")
    if not request.is_live:
        lines.append(f"_ezpz_restore_code {_join([request.python, stem])}{fail}")
    lines.append("")
    if _is_warned(request):
        lines.append("trap - USR1")
    lines += _command(request)
    return "\n".join(lines if request.max_jobs else [*lines, "_ezpz_exit $?"]) + "\n"


def _keep_record(request: Request, job: str) -> list[str]:
    """Return the lines that record that this job has begun, and later with what status it ends."""
    task = _SLURM_TASK if request.scheduler == "slurm" else job
    return [
        f'_ezpz_record() {{ echo "$1" 2>/dev/null >"${SUBMISSION}{STARTED_JOBS}/{task}"; }}',
        f'_ezpz_exit() {{ _ezpz_record "$1"; echo "{last_line(job, "$1")}"; exit "$1"; }}',
        "_ezpz_record ''",
    ]


def _hand_over(request: Request, stem: str) -> str:
    """Return the line that starts until_done.py, before the set-up changes the job's variables."""
    variables = () if request.scheduler == "slurm" else request.environment.variables
    needed = ("LD_LIBRARY_PATH", "PYTHONPATH")
    words = [f"{name}={quote(text)}" for name, text in variables if name in needed]
    words.append(f"exec {_join([request.python, '-m', 'ezpz', '_job', stem])}")
    return f"[[ ${{1-}} == {INSIDE} ]] || {' '.join(words)}"


def _prepend(name: str, text: str) -> str:
    return f'{name}={quote(text)}"${{{name}:+:${name}}}"'


def private_variables(request: Request) -> str:
    """Return the values of -x as a file to source: they may be secret, and scripts are shown."""
    return "".join(
        f"export {name}={quote(value)}\n"
        for name, value in request.variables.items()
        if not _RANK_ONLY.fullmatch(name)
    )


def quote(word: str) -> str:
    """Quote a word for bash, on one line: sbatch would take a line's #PBS for a directive."""
    if word.isprintable():
        return shlex.quote(word)
    named = {ord("\n"): r"\n", ord("\t"): r"\t", ord("\\"): r"\\", ord("'"): r"\'"}
    escaped = (
        named.get(byte) or (chr(byte) if 32 <= byte < 127 else rf"\x{byte:02x}")
        for byte in os.fsencode(word)
    )
    return f"$'{''.join(escaped)}'"


def _join(words: list[str]) -> str:
    return " ".join(map(quote, words))


def _has(request: Request, pattern: str) -> bool:
    return any(re.search(rf"(^|[\s,])({pattern})", option) for option in request.options)


def _clock(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _is_warned(request: Request) -> bool:
    """Tell whether Slurm will send the job SIGUSR1 shortly before its time limit."""
    launches = request.scheduler == "slurm" and request.launch_flags is not None
    return launches and (request.seconds >= SHORTEST_WARNED or _has(request, "--signal"))


def _slurm_options(request: Request) -> list[str]:
    ranks = request.ranks_per_node
    # Lightning takes a job of this name for an interactive one, and neither saves nor resumes.
    name = "bash-script" if request.name == "bash" else request.name
    wanted = {
        f"--job-name={name}": True,
        f"--nodes={request.nodes}": True,
        f"--time={_clock(request.seconds)}": True,
        f"--partition={request.queue}": request.queue and not request.queue_is_qos,
        f"--qos={request.queue}": request.queue
        and request.queue_is_qos
        and not _has(request, "--qos"),
        f"--account={request.account}": request.account,
        f"--output={log_name(request, '%A' if _is_array(request) else '%j', '%a')}": True,
        "--open-mode=append": True,
        "--export=ALL": True,
        # Otherwise a node may give the job one CPU and no GPU.
        **dict.fromkeys(request.whole_node or ["--exclusive"], not _has(request, _SLURM_SHAPE)),
        f"--ntasks-per-node={ranks}": ranks and not _has(request, "-n|--ntasks"),
        f"--signal=B:USR1@{WARNING_SECONDS}": _is_warned(request) and not _has(request, "--signal"),
        "--no-kill": request.survives_node_loss,
        "--no-requeue": request.max_jobs and not _has(request, "--no-requeue"),
    }
    return _directives(wanted, request)


def _pbs_options(request: Request) -> list[str]:
    torque, select = request.scheduler == "torque", request.select
    if not select and request.ranks_per_node:
        ranks = request.ranks_per_node
        select = f"ppn={ranks}" if torque else f"mpiprocs={ranks}"
    chunks = f"{request.nodes}:{select}" if select else request.nodes
    shaped = _has(request, r"(-l)?(select|nodes)=")
    placed = torque or _has(request, r"(-l)?(place|nodes)=")
    wanted = {
        f"-N {request.name}": True,
        f"-l {'nodes' if torque else 'select'}={chunks}": not shaped,
        # Chunks may share a host. With no word on their size, whole nodes are meant.
        f"-l place=scatter{'' if request.select or shaped else ':excl'}": not placed,
        f"-l walltime={_clock(request.seconds)}": True,
        f"-q {request.queue}": request.queue,
        f"-A {request.account}": request.account,
        f"-l filesystems={request.filesystems}": request.filesystems,
        "-j oe": True,
        # Some sites delete a preempted job unless it asks to be run again.
        "-r y": request.max_jobs and not _has(request, "-r"),
        "-W tolerate_node_failures=all": request.survives_node_loss and not torque,
    }
    return _directives(wanted, request)


def _directives(wanted: Mapping[str, object], request: Request) -> list[str]:
    ours = [option for option, needed in wanted.items() if needed]
    return [*(each for each in ours if not each.startswith(request.omitted)), *request.options]


def _set_up(environment: Environment, fail: str, inherits: bool) -> list[str]:
    """Return the lines that set the job up. `inherits` means that it gets the user's variables.

    The `_ezpz_` functions are in shell/lib/job/restore.sh. Saved scripts keep calling them.
    """
    if own := environment.file or environment.commands:
        how = "source" if environment.file else "eval"
        return [f"{how} {quote(own)}{fail}", "set +e # so that the last lines run"]
    variables = () if inherits else environment.variables
    modules = [environment.module_path, *environment.modules]
    lines = [f"export {name}={quote(text)}" for name, text in variables if name not in SEARCH_PATHS]
    if environment.modules:
        lines.append(f"_ezpz_restore_modules {_join(modules)}")
    lines.append(f"_ezpz_restore_site {quote(environment.venv)}{fail}")
    lines += [f"export {_prepend(name, text)}" for name, text in variables if name in SEARCH_PATHS]
    if environment.conda:
        lines.append(f"_ezpz_restore_conda {quote(environment.conda)}")
    if environment.venv:
        lines.append(f"_ezpz_venv_activate {quote(environment.venv)}{fail}")
    return [*lines, f"ezpz_setup_job{fail}"]


def _command(request: Request) -> list[str]:
    rank_only = {
        name: f"{name}={value}"
        for name, value in request.variables.items()
        if _RANK_ONLY.fullmatch(name)
    }
    if request.launch_flags is None:
        exports = [f"export {_join([*rank_only.values()])}"] if rank_only else []
        start = (
            "command --" if request.is_live else f"_ezpz_run_as_submitted {quote(request.python)}"
        )
        return [*exports, f"{start} {_join(request.command)}"]
    passed = [word for name in request.variables for word in ("-x", rank_only.get(name, name))]
    start = "_ezpz_sweep" if request.sweep else "ezpz_launch"
    return [f"{start} {_join([*request.launch_flags, *passed, '--', *request.command])}"]
