"""A real rendezvous and all-reduce, and whom to blame if it fails."""

import os
import time
from collections.abc import Iterator, Sequence

from ezpz.common.records import last
from ezpz.doctor.children import RemoteRun, findings_in
from ezpz.doctor.finding import ERROR, WARNING, CheckContext, Finding
from ezpz.launch.child import wait

NAME = "all-reduce"
VERBOSE = "NCCL_DEBUG=INFO TORCH_CPP_LOG_LEVEL=INFO TORCH_DDP_TIMEOUT=60 ezpz test"


def check_all_reduce(
    hosts: Sequence[str], context: CheckContext, deadline: float
) -> Iterator[Finding]:
    if time.monotonic() + context.silence_limit > deadline:
        yield Finding(NAME, WARNING, "not tried, for lack of time", context.wait_longer)
        return
    run = RemoteRun("probes.all_reduce", hosts, context, every_rank=True)
    wait([run], deadline)
    verdict = run.verdict
    if verdict.get("kind") == "success":
        yield from (finding._replace(hosts=hosts) for finding in findings_in(run.records))
        return
    if verdict.get("kind") == "port":
        yield Finding(NAME, ERROR, verdict["cause"], "unset MASTER_PORT", hosts=[verdict["host"]])
        return
    cut_off = list(_find_cut_off(hosts, context, deadline)) if len(hosts) > 1 else []
    yield from cut_off
    if cut_off:
        return
    if run.was_stopped:
        yield Finding(NAME, ERROR, "did not end in time", context.wait_longer)
        return
    cause = verdict["cause"] if verdict.get("rank") is not None else run.first_error()
    where = f" on {verdict['host']}" if verdict.get("host") else ""
    yield Finding(NAME, ERROR, f"failed{where}: {cause}", VERBOSE)


def _find_cut_off(
    hosts: Sequence[str], context: CheckContext, deadline: float
) -> Iterator[Finding]:
    """After a failed all-reduce, name the nodes that cannot connect to rank 0's, or back."""
    run = RemoteRun("probes.connectivity", hosts, context)
    wait([run], deadline)
    faults = {host: last(records, "fault") for host, records in run.by_host.items()}
    faults = {host: fault for host, fault in faults.items() if fault}
    masters = [host for host, records in run.by_host.items() if last(records, "master")]
    if not masters or len(faults) < len(hosts) - 1:
        for host, fault in faults.items():
            yield Finding(NAME, ERROR, f"cut off: it {fault}", VERBOSE, hosts=[host])
        return
    host, fault = min(faults.items())
    if preset := os.environ.get("MASTER_ADDR"):
        message = f"no node reaches rank 0 on {masters[0]} at MASTER_ADDR={preset}: {host} {fault}"
        yield Finding(NAME, ERROR, message, "unset MASTER_ADDR")
    elif len(hosts) == 2:  # either may be at fault
        yield Finding(NAME, ERROR, f"cut off from each other: {host} {fault}", VERBOSE, hosts=hosts)
    else:
        message = f"cut off from every other node: {host}, for one, {fault}"
        yield Finding(NAME, ERROR, message, VERBOSE, hosts=masters)
