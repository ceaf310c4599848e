"""Keeping a launch's variables out of a job that one of its ranks queues.

sbatch and `qsub -V` copy a rank's whole environment. So a rank carries a record of what belongs to
its launch, and the new job drops that as it imports ezpz or sources the shell library
(shell/lib/job/inherited.sh). The record is the job's key, and then words of these forms:

    NAME          drop it
    NAME=VALUE    drop it, unless the new job has given it another value
    ?NAME=VALUE   the words up to the next `?` count only while NAME has this value

The last form protects what a launcher in the new job has set, which may equal the old by chance.
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, MutableMapping

from ezpz.cluster.launchers import RANK_VARIABLES

RECORD, REAL_TMPDIR = "_EZPZ_OF_LAUNCH", "_EZPZ_REAL_TMPDIR"
_OURS = re.compile(
    r"EZPZ_(RUN_\w+|AGENT_\w+|ATTEMPT|STDIN_RANK|COLOR|JOB_(?!KEY)\w+|REQUEUE|UNTIL_DONE)"
    r"|EZPZ_SNAPSHOT\w*"
)
_OF_THE_JOB = ("HOSTFILE", "NHOSTS", "NGPUS", "DIST_LAUNCH", "LAUNCH")
_TORCHRUN = (*RANK_VARIABLES["torchrun"], "GROUP_WORLD_SIZE", "MASTER_ADDR")
# For each launcher: a variable that tells its launches apart, and those that it sets. Several set
# the PMI_ ones, and the first takes them.
_LAUNCHERS = {
    "PALS_APID": r"PALS_(APID|APINFO|DEPTH|RANKID|NODEID|LOCAL_\w+|SPOOL_DIR)|PMI_\w*(RANK|SIZE)",
    "PMI_FD": r"PMI_(\w*RANK|\w*SIZE|FD|JOBID)|MPI_LOCAL\w+",
    "PMIX_NAMESPACE": r"PMIX_(?!MCA)\w+|OMPI_(?!MCA)\w*(RANK|SIZE)"
    r"|OMPI_MCA_(ess\w*|pmix|orte_(\w+_uri|ess_\w+|launch|num_nodes|\w*session_dir))",
    "SLURM_SRUN_COMM_PORT": r"SLURM_(STEP|SRUN_COMM|PTY|PMI|CPU_BIND)\w*|PMI_\w*(RANK|SIZE)"
    r"|SLURM_(DISTRIBUTION|LAUNCH_NODE_IPADDR|OVERLAP|OVERCOMMIT)",
    "TORCHELASTIC_RUN_ID": r"TORCHELASTIC_\w+",
}
_OUR_FOLDERS = ("/ezpz/probe", "/ezpz/agent/in_image")


def job_key(environ: Mapping[str, str]) -> str:
    return f"{environ.get('SLURM_JOB_ID', '')}/{environ.get('PBS_JOBID', '')}"


def write_record(defaults: Iterable[str]) -> None:
    """Record this rank's variables. `defaults` names those that only ezpz has set, not the user."""
    environ = os.environ
    words = [name for name in environ if _OURS.fullmatch(name)]
    words += [_pair(name, environ) for name in _OF_THE_JOB if name in environ]
    if os.path.islink(link := environ.get("TMPDIR", "")) and link.startswith("/tmp/ezpz-"):
        environ[REAL_TMPDIR] = os.readlink(link)
        words += [_pair("TMPDIR", environ), REAL_TMPDIR]
    rest = sorted(environ)
    for witness, pattern in _LAUNCHERS.items():
        if witness in environ:
            names = list(filter(re.compile(pattern).fullmatch, rest))
            rest = [name for name in rest if name not in names]
            words += [f"?{_pair(witness, environ)}", *names]
    words.append(f"?{_pair('TORCHELASTIC_RUN_ID', environ)}")
    words += [_pair(name, environ) for name in (*_TORCHRUN, *defaults) if name in environ]
    # What an outer launch has set is no more the user's.
    record, part = environ.get(RECORD) or job_key(environ), " ".join(["?=", *words])
    environ[RECORD] = record if part in record else f"{record} {part}"


def is_from_another_job(environ: Mapping[str, str]) -> bool:
    """Whether the record is another job's. A rank that only unsets its job's id is not in one."""
    ids = zip(job_key(environ).split("/"), _old_key(environ).split("/"), strict=False)
    return RECORD in environ and any(new not in ("", old) for new, old in ids)


def drop(environ: MutableMapping[str, str], in_new_job: bool) -> None:
    """Remove all that the record lists, and the record."""
    if RECORD not in environ:
        return
    names, real_tmpdir = set(_listed(environ, in_new_job)), environ.get(REAL_TMPDIR, "")
    snapshot = environ.get("EZPZ_SNAPSHOT") or "\0"
    environ.setdefault("EZPZ_JOB_KEY", _old_key(environ))  # so its SLURM_ sizes are not trusted
    search = [
        folder
        for folder in environ.pop("PYTHONPATH", "").split(os.pathsep)
        if not (folder.endswith(_OUR_FOLDERS) or f"{folder}/".startswith(f"{snapshot}/"))
    ]
    for name in (*names, RECORD):
        environ.pop(name, None)
    if path := os.pathsep.join(search):
        environ["PYTHONPATH"] = path
    if "TMPDIR" in names and os.path.isdir(real_tmpdir):
        environ["TMPDIR"] = real_tmpdir


def set_by_launchers(environ: Mapping[str, str]) -> list[str]:
    return list(filter(re.compile("|".join(_LAUNCHERS.values())).fullmatch, environ))


def _listed(environ: Mapping[str, str], in_new_job: bool) -> Iterator[str]:
    counts = True
    for word in environ[RECORD].split(" ")[1:]:
        name = word.removeprefix("?").partition("=")[0]
        if word.startswith("?"):
            counts = word[1:] == _pair(name, environ)
            # No variable tells Hydra's launches apart, but only its own task has the socket.
            if name == "PMI_FD" and in_new_job and _is_socket(environ.get(name, "")):
                counts = False
        elif counts and word in (name, _pair(name, environ)):
            yield name


def _old_key(environ: Mapping[str, str]) -> str:
    return environ.get(RECORD, "").partition(" ")[0]


def _pair(name: str, environ: Mapping[str, str]) -> str:
    return f"{name}={environ.get(name, '')}".replace(" ", "_")


def _is_socket(descriptor: str) -> bool:
    try:
        return stat.S_ISSOCK(os.fstat(int(descriptor)).st_mode)
    except (OSError, ValueError):
        return False
