"""A real rendezvous and all-reduce, and whom to blame if it fails."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence

from ezpz.common.records import JsonRecord, last
from ezpz.diagnosis.verdict import Outcome
from ezpz.doctor.children import RemoteRun, findings_in
from ezpz.doctor.finding import ERROR, WARNING, CheckContext, Finding
from ezpz.supervisor.child import wait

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
    if verdict.get("kind") == Outcome.SUCCESS:
        yield from (finding._replace(hosts=hosts) for finding in findings_in(run.records))
        return
    if verdict.get("kind") == Outcome.PORT:
        taken = Finding(NAME, ERROR, verdict["cause"], "unset MASTER_PORT", is_about_master=True)
        yield taken._replace(hosts=[verdict["host"]])
        return
    unfinished = False
    if len(hosts) > 1:
        probe = RemoteRun("probes.connectivity", hosts, context)
        wait([probe], deadline)
        if cut_off := list(find_cut_off(hosts, probe.by_host)):
            yield from cut_off
            return
        unfinished = probe.was_stopped
    if run.was_stopped:
        yield Finding(NAME, ERROR, "did not end in time", context.wait_longer)
        return
    cause = verdict["cause"] if verdict.get("rank") is not None else run.first_error()
    where = f" on {verdict['host']}" if verdict.get("host") else ""
    if unfinished:
        message = f"failed{where}: {cause}; the search for a cut-off node did not end in time"
        yield Finding(NAME, ERROR, message, context.wait_longer)
    else:
        yield Finding(NAME, ERROR, f"failed{where}: {cause}", VERBOSE)


def find_cut_off(
    hosts: Sequence[str], by_host: Mapping[str, Sequence[JsonRecord]]
) -> Iterator[Finding]:
    """Name the nodes that cannot connect to rank 0's, or back, from the probe's records.

    The probe may have been stopped midway. A caller is to blame only if another got through, and
    the master only if every caller failed.
    """
    faults = {host: fault for host in by_host if (fault := last(by_host[host], "fault"))}
    masters = [host for host, records in by_host.items() if last(records, "master")]
    done = {host for host, records in by_host.items() if last(records, "done")}
    if done - {*faults, *masters}:
        for host, fault in faults.items():
            yield Finding(NAME, ERROR, f"cut off: it {fault}", VERBOSE, hosts=[host])
        return
    if not masters or len(faults) < len(hosts) - 1:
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
