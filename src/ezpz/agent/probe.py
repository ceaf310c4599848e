"""The agent's end of the socket to a rank's probe (`probe/ezpz_probe`)."""

import contextlib
import json
import os
import signal
import time
from typing import Any

from ezpz.agent.link import NEVER
from ezpz.common.processes import read_process, send_signal
from ezpz.diagnosis.stack import read_dump, trimmed, user_place
from ezpz.probe.ezpz_probe.channel import FINAL_SNAPSHOT, SNAPSHOT
from ezpz.protocol.messages import Collective, Snapshot, as_stack

Note = dict[str, Any]

LONGEST_NOTE, LONGEST_DUMP = 4 << 20, 1 << 16
# The probe looks for requests twice a second. faulthandler's text has ended when it pauses.
ANSWER_TIMEOUT, DUMP_QUIET = 2.0, 0.2


class ProbeSocket:
    """Reads notes, which are JSON between NULs. Text outside them is faulthandler's."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor  # -1 once it is closed
        self.pids: list[int] = []  # several, where a script runs one Python after another
        self.dump = b""
        self._inode = 0  # of the probe's end
        self._thread = 0
        self._note: bytes | None = None

    def parse(self, data: bytes) -> list[Note]:
        notes: list[Note] = []
        for index, piece in enumerate(data.split(b"\0")):
            if index and self._note is not None:
                with contextlib.suppress(ValueError, KeyError, TypeError):
                    notes.append(json.loads(self._note.decode(errors="replace"), strict=False))
                    if notes[-1]["note"] == "stack":  # only a later dump is a loader worker's
                        self.dump = b""
            if index:
                self._note = b"" if self._note is None else None
            if self._note is None:
                self.dump = (self.dump + piece)[:LONGEST_DUMP]
            else:
                self._note = (self._note + piece)[:LONGEST_NOTE]
        return notes

    def on_python_started(self, note: Note, still_running: list[int]) -> None:
        self._inode = note["socket"]
        self.pids, self._thread = [*still_running, note["pid"]], note["thread"]

    def is_alive(self) -> bool:
        """Tell whether the latest probe's thread runs. Where that is not known, it is yes."""
        return not self._thread or os.path.exists(f"/proc/{self._thread}")

    def request_snapshot(self, final: bool) -> bool:
        self.dump = b""
        with contextlib.suppress(OSError):
            return bool(os.write(self.descriptor, FINAL_SNAPSHOT if final else SNAPSHOT))
        return False

    def force_dump(self) -> bool:
        """Have faulthandler write the stack of a program that never frees the GIL.

        The signal goes to the probe's thread. It is sent only while that thread sleeps, waiting
        for the GIL, as frames that change under faulthandler could crash it; and only while the
        process still has our socket.
        """
        thread = read_process(self._thread) if self._thread else None
        if not thread or thread.state != "S" or not self._is_open_in(self.pids[-1]):
            return False
        return send_signal(self._thread, signal.SIGURG)

    def _is_open_in(self, pid: int) -> bool:
        folder = f"/proc/{pid}/fd"
        with contextlib.suppress(OSError):
            for name in os.listdir(folder):
                if os.readlink(f"{folder}/{name}") == f"socket:[{self._inode}]":
                    return os.path.exists(f"/proc/{pid}/task/{self._thread}")
        return False


class PendingSnapshot:
    """A snapshot that is put together from the probe's answers, and sent when `due`."""

    def __init__(self, snapshot: Snapshot, asked: bool) -> None:
        self.snapshot = snapshot
        self.due = time.monotonic() + ANSWER_TIMEOUT if asked else 0.0
        self._answered = not asked
        self._awaits_dump = False

    def add_stack(self, note: Note) -> None:
        self._answered, self.due = True, time.monotonic() + ANSWER_TIMEOUT
        self.snapshot = self.snapshot._replace(
            stack=trimmed(as_stack(note["stack"])),
            still=int(note["still"]),
            device=note["device"],
            left_group=note["left_group"],
            entered=note["entered"],
            may_wait=note["may_wait"],
            peer=note["peer"],
        )

    def add_collectives(self, note: Note, probe: ProbeSocket) -> None:
        entries = None if note["entries"] is None else tuple(map(_collective, note["entries"]))
        used = {entry.group.partition(":")[2] for entry in entries or ()}
        groups = note["subgroups"]
        members = tuple((name, tuple(groups[name])) for name in groups if name in used or not used)
        self.snapshot = self.snapshot._replace(collectives=entries, members=members)
        self._awaits_dump = note["worker"]
        wait = DUMP_QUIET if probe.dump else ANSWER_TIMEOUT / 2
        self.due = time.monotonic() + wait if self._awaits_dump else 0.0

    def on_dump(self) -> None:
        if self._awaits_dump:
            self.due = time.monotonic() + DUMP_QUIET

    def finish(self, probe: ProbeSocket) -> Snapshot | None:
        """Return the snapshot, or None to wait once more, for a forced dump."""
        if not self._answered and not self._awaits_dump and probe.force_dump():
            self._awaits_dump, self.due = True, time.monotonic() + ANSWER_TIMEOUT
            return None
        self.due = NEVER
        dumped = read_dump(probe.dump.decode(errors="replace"), crashed=False)
        if self._answered:
            return self.snapshot._replace(worker=dumped)
        return self.snapshot._replace(stack=dumped)


def _collective(entry: Note) -> Collective:
    backend, _, name = entry["name"].partition(":")
    name = name.partition(" ")[0]  # a send's name ends with its ranks
    return Collective(
        group=f"{backend}:{entry['group']}",
        number=entry["number"],
        name=name,
        size=entry["size"],
        dtype=entry["dtype"],
        done=entry["done"],
        place=user_place(trimmed(as_stack(entry["stack"]))),
        p2p=entry["p2p"] or name == "coalesced",
    )
