"""Fitting a project's own launcher to a launch: its line is kept, and what it lacks is added."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from ezpz.common.files import read_text
from ezpz.common.text import count
from ezpz.errors import EzpzError
from ezpz.plan import nested
from ezpz.plan.nested import ACCELERATE, DEEPSPEED, TORCHRUN


class Spelling(NamedTuple):
    """A launcher's flags. Each entry may have several names, and the first is the one to write."""

    nodes: str
    node: str
    address: str
    port: str
    ranks: str  # on each node; accelerate counts those of all nodes
    chooses_hosts: str


_SPELLINGS = {
    TORCHRUN: Spelling(
        "nnodes nnode", "node_rank", "master_addr rdzv_endpoint", "master_port",
        "nproc_per_node nproc", "standalone",
    ),
    ACCELERATE: Spelling(
        "num_machines", "machine_rank", "main_process_ip", "main_process_port",
        "num_processes", "mpirun_hostfile",
    ),
    DEEPSPEED: Spelling(
        "num_nodes", "node_rank", "master_addr", "master_port",
        "num_gpus num_accelerators", "hostfile H include i exclude e",
    ),
}  # fmt: skip
_LOOPBACK = re.compile(r"localhost\b|127\.|0\.0\.0\.0|\[?::1\b")


class OwnLauncher(NamedTuple):
    """A launcher that runs once on each node."""

    name: str
    ranks: int  # on each node; 0 if only the launcher knows
    flags: list[str]  # ours. The agent fills in {node}, {address}, {port} and {hostfile}.
    arguments: int  # how many words of the command follow them


class Line:
    """The command of a project's launcher."""

    def __init__(self, found: nested.Nested, env: Mapping[str, str]) -> None:
        self.name, self._arguments = found.name, len(found.arguments)
        self._spelling, self._flags, self._env = _SPELLINGS[found.name], found.split()[0], env
        if self.name == TORCHRUN:
            preset = {name[4:].lower(): env[name] for name in env if name.startswith("PET_")}
            self._flags = preset | self._flags

    @property
    def nodes(self) -> int:
        """The number that it asks for; 0 if it leaves that open."""
        return _number(self._value(self._spelling.nodes))

    def fit(self, nodes: int, ranks: int, gpus: int) -> OwnLauncher:
        """Fit it to the nodes. `ranks` is what the user gave ezpz for each of them, or 0."""
        self._check(nodes)
        spelling, own = self._spelling, self._ranks_on_each(nodes)
        if ranks and own and ranks != own:
            raise EzpzError(
                f"ezpz is asked for {ranks} ranks on each node, and {self.name} for {own}",
                "give the number only once",
            )
        given = {spelling.port: "{port}"}
        if nodes > 1:
            given |= {spelling.nodes: str(nodes), spelling.node: "{node}"}
            given[spelling.address] = "{address}"
        if self.name == TORCHRUN:
            return self._for_torchrun(given, ranks or own)
        if self.name == ACCELERATE:
            each = ranks or own or self._ranks_in_config() or max(gpus, 1)
            given |= {spelling.nodes: str(nodes), spelling.ranks: str(each * nodes)}
            # Its default for DeepSpeed logs in to the other nodes.
            more = {"deepspeed_multinode_launcher": "standard"} if nodes > 1 else {}
            return self._with(given | more, each)
        if nodes == 1:
            is_free = ranks and self._value(spelling.chooses_hosts) is None
            return self._with(
                given | ({spelling.ranks: str(ranks)} if is_free else {}), ranks or own
            )
        given |= {"hostfile": "{hostfile}", "no_ssh": ""}
        return self._with(given, ranks or own or max(gpus, 1))

    def _for_torchrun(self, given: dict[str, str], ranks: int) -> OwnLauncher:
        if not self._is_static():
            given = {names: text for names, text in given.items() if names == self._spelling.nodes}
            given |= {"rdzv_endpoint": "{address}:{port}"}
        is_named = self._value(self._spelling.ranks) is not None
        more = {self._spelling.ranks: str(ranks)} if ranks else {}
        return self._with(given | more, ranks or (0 if is_named else 1))

    def _with(self, given: dict[str, str], ranks: int) -> OwnLauncher:
        lacking = {names: text for names, text in given.items() if self._value(names) is None}
        flags = [f"--{names.split()[0]}={text}".rstrip("=") for names, text in lacking.items()]
        return OwnLauncher(self.name, ranks, flags, self._arguments)

    def _check(self, nodes: int) -> None:
        """Refuse a line whose copies cannot make one world."""
        spelling = self._spelling
        asked = self._value(spelling.nodes) or str(nodes)
        least, _, most = asked.partition(":")
        faults = (
            [] if _number(least) <= nodes <= (_number(most or least) or nodes) else [spelling.nodes]
        )
        if nodes > 1:
            faults += [spelling.chooses_hosts, spelling.node if self._is_static() else ""]
            # With an endpoint, torchrun ignores its other address.
            address = self._value("rdzv_endpoint") or self._value(spelling.address) or ""
            faults += [spelling.address] if _LOOPBACK.match(address) else []
            faults += [spelling.port] if self._value(spelling.port) == "0" else []
        names = [name for each in faults for name in each.split() if name in self._flags]
        if flags := " ".join(f"--{name} {self._flags[name]}".strip() for name in names):
            other = self.nodes or 1
            raise EzpzError(
                f"{self.name} cannot make one world on {count(nodes, 'node')} with {flags}",
                f"leave that out, as ezpz gives {self.name} the nodes and the address"
                + f"; or ask for {count(other, 'node')}" * (other != nodes),
            )

    def _is_static(self) -> bool:
        """Tell whether each node is told its place, and does not get one at a rendezvous."""
        return self._flags.get("rdzv_backend", "static") == "static"

    def _ranks_on_each(self, nodes: int) -> int:
        ranks = _number(self._value(self._spelling.ranks))
        if self.name != ACCELERATE:
            return ranks
        if ranks % nodes:
            raise EzpzError(
                f"accelerate cannot spread --num_processes {ranks} over {nodes} nodes",
                "it counts the ranks of all nodes, so give a multiple, or leave it out",
            )
        return ranks // nodes

    def _ranks_in_config(self) -> int:
        """Return how many accelerate's configuration puts on each of its machines; 0 if unknown."""
        cache = self._env.get("XDG_CACHE_HOME", "~/.cache")
        home = self._env.get("HF_HOME", f"{cache}/huggingface")
        default = "" if "cpu" in self._flags else f"{home}/accelerate/default_config.yaml"
        text = read_text(os.path.expanduser(self._value("config_file config") or default))
        sizes = dict(
            re.findall(r"(?m)^[^#\n]*?\bnum_(processes|machines)\"? *: *['\"]?(\d+)", text)
        )
        return _number(sizes.get("processes")) // (_number(sizes.get("machines")) or 1)

    def _value(self, names: str) -> str | None:
        return next((self._flags[name] for name in names.split() if name in self._flags), None)


def read_line(command: list[str], env: Mapping[str, str]) -> Line | None:
    """Return the command as a project's launcher that is given a program, if it is that."""
    found = nested.find(command)
    return Line(found, env) if found and found.is_projects_own and found.split()[1] else None


def _number(text: str | None) -> int:
    return int(text) if text and text.isdecimal() and len(text) < 10 else 0
