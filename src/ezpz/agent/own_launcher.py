"""Telling a project's own launcher, on this node, of the others."""

import contextlib
import os
from collections.abc import Iterator

from ezpz.agent.placement import RankSpec
from ezpz.protocol.config import AgentConfig


@contextlib.contextmanager
def completed(config: AgentConfig, specs: list[RankSpec]) -> Iterator[AgentConfig]:
    """Yield the config with our flags in its command. They may name a file that goes afterwards."""
    if not (config.own_flags and specs):
        yield config
        return
    env, hostfile = os.environ | specs[0].env, ""
    with contextlib.ExitStack() as stack:
        if any("{hostfile}" in flag for flag in config.own_flags):
            import tempfile

            # DeepSpeed counts these lines. It logs in to no host, so any names will do.
            file = stack.enter_context(tempfile.NamedTemporaryFile("w", prefix="ezpz-hosts-"))
            nodes = range(int(env["GROUP_WORLD_SIZE"]))
            file.writelines(f"node-{node} slots={config.own_ranks}\n" for node in nodes)
            file.flush()
            hostfile = file.name
        facts = {"node": env["RANK"], "address": env["MASTER_ADDR"], "port": env["MASTER_PORT"]}
        flags = [flag.format(hostfile=hostfile, **facts) for flag in config.own_flags]
        at = config.own_flags_at
        yield config._replace(command=[*config.command[:at], *flags, *config.command[at:]])
