"""An agent from start to end: find its ranks, start them, run the loop, and clean up."""

import contextlib
import json
import os
import signal
import socket
import sys
from typing import NoReturn

from ezpz.agent import environment, leftovers, own_launcher, placement, spawn
from ezpz.agent.family import Family, adopt_orphans, kill_groups_with_descendants
from ezpz.agent.feeder import Feeder
from ezpz.agent.hand_over import hand_over
from ezpz.agent.host import Host
from ezpz.agent.link import Link
from ezpz.agent.loop import SIGNALS, Agent, ForkServer
from ezpz.agent.meter.meter import Meter
from ezpz.agent.placement import RankSpec
from ezpz.agent.probe import ProbeSocket
from ezpz.agent.rank import Rank
from ezpz.agent.reporter import Reporter
from ezpz.agent.spawn import Streams
from ezpz.agent.uplink import Uplink
from ezpz.agent.workers import Workers
from ezpz.cluster import ports
from ezpz.common import messages as printed
from ezpz.common.guard import STDERR_DESCRIPTOR, Guard
from ezpz.common.layout import ENTRY
from ezpz.common.processes import raise_open_files_limit
from ezpz.errors import EzpzError
from ezpz.probe.ezpz_probe.launchers import SOCKET
from ezpz.protocol import messages
from ezpz.protocol.config import SECRET, AgentConfig
from ezpz.protocol.messages import Failed, Kind

# The ranks start after this long, whether or not the supervisor has answered.
FIRST_CONTACT = 2.0
GUARD_TIMEOUT = 5.0


def main(config: AgentConfig) -> NoReturn:
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # they are kept for the loop
    secret = os.environ.pop(SECRET, "")
    environment.adopt_environment(config)
    try:
        identities = placement.find_ranks(config)
    except EzpzError as error:
        printed.error(error.cause, error.fix)
        os._exit(error.status)
    first = identities[0]
    uplink = Uplink(config, secret, first.rank, len(identities))
    open_files = raise_open_files_limit()
    if first.rank == 0:
        for warning in environment.masters_warnings(config, first.world_size, open_files):
            uplink.send(messages.Notice(first.rank, warning))
    uplink.output.link.advance()
    early_commands = uplink.control.wait(FIRST_CONTACT)

    specs, held_port = list[RankSpec](), None
    try:
        if first.rank == 0:
            held_port = ports.claim_master_port(int(os.environ["MASTER_PORT"]), config.own_port)
        specs = placement.specify_ranks(config)
    except EzpzError as error:
        _report_refusal(uplink, error)

    tmpdir_link = environment.shorten_tmpdir()
    meter = Meter(config, first, uplink.send) if specs and environment.wants_probe() else None
    with own_launcher.completed(config, specs) as config:
        agent = _start_ranks(config, uplink, secret, specs, meter)
        agent.run(early_commands)
        leftovers.finish(agent)
    if held_port:
        held_port.close()
    with contextlib.suppress(OSError):
        os.remove(tmpdir_link)
    agent.deliver()
    if not agent.launcher_is_gone:  # else the guard reports that this node lives
        agent.guard.release()
    os._exit(uplink.exit_status(agent.ending_signal))


def report_killed_agent(about: str, groups: set[int]) -> None:
    """In an agent's guard, kill the agent's ranks and tell the supervisor."""
    rank, addresses, port = json.loads(about)
    kill_groups_with_descendants(groups)
    unread = b""
    with contextlib.suppress(OSError):
        os.set_blocking(STDERR_DESCRIPTOR, False)
        unread = os.read(STDERR_DESCRIPTOR, 1 << 16)
    link = Link(addresses, port, os.environ[SECRET], rank, messages.GUARD)
    link.send(messages.encode(messages.AgentKilled(rank, unread.decode(errors="replace"))))
    link.wait(GUARD_TIMEOUT)


def _report_refusal(uplink: Uplink, error: EzpzError) -> None:
    first, count = uplink.started.rank, uplink.started.ranks
    kind = Kind.PORT if isinstance(error, ports.PortTaken) else Kind.ERROR
    uplink.send(Failed(first, kind, error.status, error.cause, details=(("hint", error.fix),)))
    for rank in range(first, first + count):
        uplink.send(messages.Ended(rank, error.status, stopped=True))


def _start_ranks(
    config: AgentConfig, uplink: Uplink, secret: str, specs: list[RankSpec], meter: Meter | None
) -> Agent:
    ranks, unstarted = list[Rank](), list[Streams]()
    host, family, feeder = Host(), Family(), Feeder(config, len(specs))
    first_stderr = os.pipe()  # an MPI program has an agent for each rank
    about = [uplink.started.rank, uplink.addresses, config.port]
    guard = Guard("0", ["agent-guard", json.dumps(about)], {SECRET: secret}, first_stderr[0])
    adopt_orphans()  # only now, or the guard would be one
    for spec in specs:
        stdout, stderr = os.pipe(), os.pipe() if ranks else first_stderr
        probe_ends = [end.detach() for end in socket.socketpair()]
        for descriptor in (stdout[0], stderr[0], *probe_ends):
            os.set_blocking(descriptor, False)
        theirs = Streams(feeder.add_rank(spec.number), stdout[1], stderr[1], probe_ends[1])
        probe = ProbeSocket(probe_ends[0])
        rank_meter = meter.add_rank(spec.number) if meter else None
        reporter = Reporter(spec.number, probe, config, host, uplink.send, rank_meter)
        workers = Workers(reporter, family, uplink.send)
        spec.env[SOCKET] = workers.name
        ranks.append(Rank(reporter, stdout[0], stderr[0], uplink.output, family, workers))
        if config.preload:
            unstarted.append(theirs)
            continue
        if not (pid := os.fork()):
            spawn.become_rank(spec, config, theirs)
            spawn.execute(config.command)
        ranks[-1].on_start(pid)
        guard.watch(set(family.groups))
        theirs.close()
    fork_server = _start_fork_server(config, unstarted) if unstarted else None
    if fork_server:
        guard.watch({fork_server.pid})
    if meter:
        with meter.watching:
            meter.start(ranks, specs[0].env)
        family.outsiders |= {meter.gpus.shell} if meter.gpus else set()
    return Agent(config, uplink, guard, ranks, family, feeder, fork_server, meter)


def python_for(config: AgentConfig, *role: str) -> list[str]:
    """Return the command for one of our programs, with the flags of the ranks' interpreter."""
    return [sys.executable, *config.python_command.interpreter[1:], ENTRY, *role]


def _start_fork_server(config: AgentConfig, streams: list[Streams]) -> ForkServer:
    read, write = os.pipe()
    if not (pid := os.fork()):
        os.setpgid(0, 0)
        # What the imports print counts as the first rank's.
        os.dup2(streams[0].stderr if config.one_stream else streams[0].stdout, 1)
        os.dup2(streams[0].stderr, 2)
        for descriptor in (write, *(end for each in streams for end in each.descriptors())):
            os.set_inheritable(descriptor, True)
        arguments = ["fork-server", json.dumps([write, *streams]), *config.encode()]
        try:
            if config.fork_server:
                hand_over(config, write, streams)
            os.execv(sys.executable, python_for(config, *arguments))
        finally:
            os._exit(127)
    os.close(write)
    for each in streams:
        each.close()
    return ForkServer(pid, read)
