"""Giving launches that share a job their own nodes and devices.

A slot is a GPU, or else a CPU. Each process lists the slots that it holds in a file of its own,
in the shell library's private folder on the launch host. It keeps that file locked, so a claim
ends with its process. A process that cannot lock, read or write there warns, and goes on.
"""

import contextlib
import fcntl
import json
import os
import time
import zlib
from collections.abc import Iterable, Iterator

from ezpz.cluster import cpus, devices
from ezpz.cluster.hosts import host_key
from ezpz.cluster.library import Ask, ask
from ezpz.cluster.slurm import expand_counts
from ezpz.common import messages
from ezpz.common.env import is_switched_on
from ezpz.common.files import write_atomically
from ezpz.common.text import listing, plural
from ezpz.plan.named_gpus import named_gpus
from ezpz.plan.options import Options
from ezpz.plan.plan import Plan
from ezpz.plan.planning import make_plan
from ezpz.plan.slot_choice import Choice, choose
from ezpz.protocol.config import RUN_DIR, SET_PREFIX

LOCK_TIMEOUT, LOCK_POLL = 20.0, 0.005
# A launcher's flag with one of these in it places the ranks.
PLACING_WORDS = ("node", "host", "exclude", "relative", "gpu", "gres", "map-by", "rankfile")

Claim = dict[str, Choice]  # for each host, in the job's order


class Claims:
    def __init__(self, plan: Plan, named: list[int] | None = None) -> None:
        """Hold nothing yet. `named` are the GPUs that the program is told to use."""
        self._named, self._can_renumber = named or [], devices.has_order(plan.env)
        self._patience = LOCK_TIMEOUT
        self.are_gpus = gpus_per_host(plan) > 0
        self.slots = _slots_of(plan)
        self._folder = os.path.dirname(plan.job.hosts_path)
        self._job = _job_key(plan)
        self._path = os.path.join(self._folder, f"claim-{self._job}-{os.urandom(6).hex()}")
        self._file = -1
        self._held: set[tuple[str, str]] = set()  # hosts' keys, and slots' names

    def take(self, counts: list[int], hosts: list[str], alone: bool = False) -> Claim | None:
        """Claim free slots on one host for each count. `alone` ignores other processes."""
        with self._others() as others:
            claim = self._choose(counts, hosts, self._held if alone else self._held | others)
            if claim:
                self._held |= self._names(claim)
                self._publish()
        return claim

    def give_back(self, claim: Claim) -> None:
        with self._others():
            self._held -= self._names(claim)
            self._publish()

    def close(self) -> None:
        if self._file >= 0:
            with contextlib.suppress(OSError):
                os.remove(self._path)
            os.close(self._file)
            self._file = -1

    def _names(self, claim: Claim) -> set[tuple[str, str]]:
        return {(host_key(h), self.slots[h][at]) for h, own in claim.items() for at in own.held}

    def _choose(
        self, counts: list[int], hosts: list[str], taken: set[tuple[str, str]]
    ) -> Claim | None:
        free: dict[str, list[int]] = {}
        for host, key in zip(hosts, map(host_key, hosts), strict=True):
            free[host] = [i for i, name in enumerate(self.slots[host]) if (key, name) not in taken]
        # GPUs fill one node after another, which keeps whole nodes free for wider launches.
        # Ranks on CPUs spread their threads over a node, so they take the least used ones.
        if taken and not self.are_gpus:
            roomy = [host for host in hosts if len(free[host]) >= max(counts)]
            roomy.sort(key=lambda host: len(self.slots[host]) - len(free[host]))
            if len(roomy) >= len(counts):
                best = set(roomy[: len(counts)])
                hosts = [host for host in hosts if host in best]
        claim: Claim = {}
        for host in hosts:
            ranks, total = counts[len(claim)], len(self.slots[host])
            if choice := choose(ranks, free[host], total, self._named, self._can_renumber):
                claim[host] = choice
            if len(claim) == len(counts):
                return claim
        return None

    @contextlib.contextmanager
    def _others(self) -> Iterator[set[tuple[str, str]]]:
        """Yield what the job's other processes hold, and keep them from changing it."""
        taken: set[tuple[str, str]] = set()
        with contextlib.ExitStack() as stack:
            try:
                if self._job:
                    folder = os.open(self._folder, os.O_RDONLY)
                    stack.callback(os.close, folder)
                    self._lock(folder)
                    for name in os.listdir(folder):
                        path = os.path.join(self._folder, name)
                        if name.startswith(f"claim-{self._job}-") and path != self._path:
                            taken |= _read_claim(path)
            except (OSError, ValueError, TypeError) as error:
                self._warn_of(error)
            yield taken

    def _lock(self, folder: int) -> None:
        """Wait for the folder's lock. Its holder may be suspended, so give up in the end."""
        deadline = time.monotonic() + self._patience
        while not _try_lock(folder):
            if time.monotonic() >= deadline:
                self._patience = 0  # or each trial of a sweep would wait as long
                self._warn(
                    f"another process has kept {self._folder} locked for {LOCK_TIMEOUT:g} s",
                    "resume or end the launch that is suspended",
                )
                return
            time.sleep(LOCK_POLL)

    def _publish(self) -> None:
        try:
            if self._job and self._file < 0:
                self._file = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if self._file >= 0:
                length = os.pwrite(self._file, json.dumps([*self._held]).encode(), 0)
                os.ftruncate(self._file, length)
        except OSError as error:
            self._warn_of(error)

    def _warn_of(self, error: Exception) -> None:
        why = getattr(error, "strerror", None) or "a claim is damaged"
        self._warn(
            f"cannot keep claims in {self._folder}: {why}",
            "set TMPDIR to a local folder that has room and takes locks",
        )

    def _warn(self, cause: str, fix: str) -> None:
        what = "GPUs" if self.are_gpus else "CPUs"
        messages.warn_once(f"{cause}, so this job's launches may take the same {what}; fix: {fix}")


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _read_claim(path: str) -> set[tuple[str, str]]:
    with contextlib.suppress(FileNotFoundError), open(path, "r+") as file:
        if not _try_lock(file.fileno()):
            return {(host, slot) for host, slot in json.load(file)}
        os.remove(path)  # its process was killed
    return set()


def _job_key(plan: Plan) -> str:
    """Name the job, if any. One host may serve several clusters, whose job ids can be equal."""
    if not plan.job.id or is_switched_on("EZPZ_NO_CLAIMS"):
        return ""
    cluster = [os.environ.get(name) for name in ("SLURM_CONF", "PBS_NODEFILE")]
    return f"{zlib.crc32(ascii([plan.job.id, cluster]).encode()):08x}"


def gpus_per_host(plan: Plan) -> int:
    on_cpu = plan.preset("TORCH_DEVICE").startswith("cpu")
    return 0 if on_cpu else plan.job.gpus_per_host


def cpus_of(plan: Plan) -> dict[str, int]:
    """Return each host's CPUs. One that the scheduler says nothing of is like this one."""
    counts, here = expand_counts(plan.cpus), len(cpus.allowed_cpus())
    if len(counts) != len(plan.job_hosts):
        counts = [0] * len(plan.job_hosts)
    return {host: count or here for host, count in zip(plan.job_hosts, counts, strict=True)}


def _slots_of(plan: Plan) -> dict[str, list[str]]:
    """Name each host's slots. GPUs go by the mask's names, so that other masks do not clash."""
    if gpus := gpus_per_host(plan):
        names = devices.visible(plan.env)
        names = names if len(set(names)) == len(names) == gpus else list(map(str, range(gpus)))
        return dict.fromkeys(plan.job_hosts, names)
    asked = plan.env.get("SLURM_CPUS_PER_TASK", "")
    each, held = max(int(asked) if asked.isdecimal() else 1, 1), cpus_of(plan)
    lists = {n: [f"cpu{i}" for i in range(max(n // each, 1))] for n in set(held.values())}
    return {host: lists[count] for host, count in held.items()}


def hosts_open_to(plan: Plan, options: Options) -> list[str]:
    """Return all of the job's hosts, unless something ties the launch to the first ones."""
    is_tied = plan.launcher == "local" or plan.preset("MASTER_ADDR") or options.auto_retry
    return plan.hosts if is_tied else plan.job_hosts


def plan_on(options: Options, plan: Plan, ranks: dict[str, int], ask: Ask = ask) -> Plan:
    """Plan `options` on these hosts, with so many ranks on each."""
    counts, hostfile = ",".join(map(str, ranks.values())), ""
    if list(ranks) != plan.job_hosts[: len(ranks)]:
        text = "\n".join([*ranks, ""])
        name = f"{next(iter(ranks))}-{len(ranks)}-{zlib.crc32(text.encode()):08x}"
        hostfile = os.path.join(os.path.dirname(plan.job.hosts_path), name)
        write_atomically(hostfile, text)
    is_same = list(ranks.values()) == expand_counts(plan.counts)
    return make_plan(options, hostfile, plan.counts if is_same else counts, ask)


@contextlib.contextmanager
def sharing_the_job(options: Options, plan: Plan) -> Iterator[Plan]:
    """Yield the plan, moved if need be to slots that no other launch holds, and hold them."""
    if not _job_key(plan) or _is_placed_by_hand(options, plan):
        yield plan
        return
    named = named_gpus(plan.command, os.environ | options.env) if gpus_per_host(plan) else []
    with contextlib.closing(Claims(plan, named)) as claims:
        room = (len(claims.slots[host]) for host in plan.hosts)
        counts = list(map(min, expand_counts(plan.counts), room))
        is_oversized = counts != expand_counts(plan.counts)
        claim = claims.take(counts, plan.hosts if is_oversized else hosts_open_to(plan, options))
        if claim and list(claim) != plan.hosts:
            try:
                plan = plan_on(options, plan, dict(zip(claim, counts, strict=True)))
            except OSError:  # the list of its hosts cannot be written
                claims.give_back(claim)
                claim = None
        if not claim:
            claims.take(counts, plan.hosts, alone=True)
            what = "GPUs" if claims.are_gpus else "CPUs"
            plan.warnings.append(
                f"other launches of this job leave too few {what} free, "
                f"so this one shares those of {listing(plan.hosts)}"
            )
            claim = {}
        as_it_is = list(range(gpus_per_host(plan)))
        needs_masks = claims.are_gpus and any(own.seen != as_it_is for own in claim.values())
        yield plan._replace(devices=tuple(claim.values()) if needs_masks else ())


def _is_placed_by_hand(options: Options, plan: Plan) -> bool:
    """Tell whether a mask in -x, the launcher's flags or an outer launch places the ranks."""
    flags = [flag for flag in options.launcher_flags if flag.startswith("-")]
    return (
        any(SET_PREFIX + name in plan.env for name in devices.MASKS)
        or any(flag[:2] in ("-w", "-H", "-r") for flag in flags)
        or any(word in flag for flag in flags for word in PLACING_WORDS)
        or bool(os.environ.get(RUN_DIR))
    )


def describe(hosts: list[str], choices: Iterable[Choice]) -> str:
    """Return `GPUs 2, 3 of node001`, for the first few hosts."""
    each = zip(hosts, (own.held for own in choices), strict=True)
    return listing([f"{plural(len(at), 'GPU')} {', '.join(map(str, at))} of {h}" for h, at in each])
