"""Turns what one rank shows, through its probe, its stderr and its status, into events."""

import os
import re
import signal
import time
from collections.abc import Callable

from ezpz.agent import host
from ezpz.agent.family import RankState
from ezpz.agent.last_words import JUST_BEFORE, LastWords
from ezpz.agent.link import NEVER
from ezpz.agent.meter.meter import RankMeter
from ezpz.agent.probe import Note, PendingSnapshot, ProbeSocket
from ezpz.cluster.gpu_builds import CHOOSE_CPU, REFIT, expects_gpus, wrong_build
from ezpz.common.signals import ENDING
from ezpz.diagnosis import failure
from ezpz.diagnosis.patterns import Meaning, find
from ezpz.protocol import messages
from ezpz.protocol.config import AgentConfig
from ezpz.protocol.messages import OWN_FAULTS, Event, Failed, Kind, Notice, Reason, Snapshot

# A wrapper that reports a crash this soon after Python began to shut down reports Python's.
SHUTDOWN_TAKES = 10.0


class Reporter:
    def __init__(
        self,
        rank: int,
        probe: ProbeSocket,
        config: AgentConfig,
        node: host.Host,
        send: Callable[[Event], None],
        meter: RankMeter | None,
    ) -> None:
        self.rank, self.probe, self.meter = rank, probe, meter
        self.is_saving = False  # one of its threads is in torch's code for that
        self.margin = self.saves_until = 0.0  # that it gave to `should_stop`, and when that ends
        self._config, self._node, self._send = config, node, send
        self._words = LastWords()
        self._error: Note | None = None  # that ends the rank's latest Python
        self._unprinted: Note | None = None  # one that its clean-up has so far kept out of the log
        self._is_doomed = False  # `_unprinted` seems sure to end it
        self._has_left = False  # a trial's Python, by exec or os._exit(0)
        self._reported: Failed | None = None
        self._saw_traceback = True  # its probe was there when the latest was printed
        self._entered: int | None = None
        self._exiting_since = NEVER
        self._waited = 0.0
        self._waited_at = self._error_at = -NEVER
        self._pending: PendingSnapshot | None = None
        self._at_failure: Snapshot | None = None  # the probe sends one unasked, after `_error`

    @property
    def due(self) -> float:
        return self._pending.due if self._pending else NEVER

    @property
    def is_failing(self) -> bool:
        return bool(self._reported) or self._is_doomed

    @property
    def is_waiting(self) -> bool:
        return time.monotonic() < self._waited_at + JUST_BEFORE

    def for_worker(
        self, rank: int, probe: ProbeSocket, send: Callable[[Event], None]
    ) -> "Reporter":
        return Reporter(rank, probe, self._config, self._node, send, None)

    def on_told_to_end(self, number: int | None) -> None:
        if number != signal.SIGINT:  # which `should_stop` does not catch
            self.saves_until = self.saves_until or time.monotonic() + self.margin

    def on_stdout(self, data: bytes) -> None:
        self._words.add(data, is_stderr=False, is_probed=self._python_runs())

    def on_stderr(self, data: bytes) -> None:
        if data:
            self._words.add(data, is_stderr=True, is_probed=self._python_runs())
        if b"Traceback (most" in data:
            self._saw_traceback = self.probe.is_alive()  # after an exec it is not
        # A plain search first, as this runs on all that a rank prints.
        if b"CUDA initialization: " in data:  # torch's own warning, as it falls back to the CPU
            said = data.partition(b"CUDA initialization: ")[2][:300].decode(errors="replace")
            sentence = re.split(r"[.] |\n", said)[0]
            self._on_unusable_gpus(f"torch cannot start them: {sentence}")
        if b"atchdog" in data and find(Meaning.WATCHDOG, data.decode(errors="replace")):
            self._send(messages.TimedOut(self.rank, failure.timed_out_collective(self._words.text)))

    def on_probe(self, data: bytes, rank: RankState) -> None:
        if not data:
            self.probe.descriptor = -1
        for note in self.probe.parse(data):
            try:
                self._on_note(note, rank)
            except (KeyError, TypeError, ValueError):  # two programs may have written at once
                continue
        if self._pending and self.probe.dump:
            self._pending.on_dump()

    def take_snapshot(self, final: bool, rank: RankState, with_addresses: bool) -> None:
        if self._error and (self._reported or rank.programs()):
            if self._at_failure:  # else it is on its way
                self._send(self._at_failure)
            return
        is_exiting = self._exiting_since != NEVER and bool(rank.programs())
        snapshot = Snapshot(
            rank=self.rank,
            python=bool(rank.programs()) or not rank.pid,  # a rank that is still preloading
            left_group=is_exiting,
            addresses=host.addresses() if with_addresses else (),
            failing=self._hidden_crash(rank),
            entered=self._entered,
            thread_error=self._words.thread_error(),
        )
        asked = bool(rank.programs()) and not is_exiting and self.probe.request_snapshot(final)
        self._pending = PendingSnapshot(snapshot, asked)

    def send_usage(self, ended: bool) -> None:
        if self.meter:
            self._send(self.meter.usage(ended))

    def tend(self) -> None:
        is_due = time.monotonic() >= self.due
        if self._pending and is_due and (snapshot := self._pending.finish(self.probe)):
            self._send_snapshot(snapshot)

    def on_exit(self, status: int, rank: RankState) -> bytes:
        """Report the end. Return a traceback for the log, if Python had no time to print it."""
        if self._pending and self._pending.snapshot.still is not None:
            self._send_snapshot(self._pending.snapshot)
        self._pending = None
        by_our_hand = -status in (*ENDING, signal.SIGKILL) or status - 128 in ENDING
        if not (rank.stopped and by_our_hand):
            self._report_exit(status, rank)
        self.send_usage(ended=True)
        self._send(messages.Ended(self.rank, status, rank.stopped, self._entered))
        if not self._unprinted or not by_our_hand:
            return b""
        heading = f"\nezpz: rank {self.rank} was ended while it handled this error:\n"
        text = heading + failure.as_traceback(failure.read_chain(self._unprinted))
        return text.encode(errors="replace")

    def _send_snapshot(self, snapshot: Snapshot) -> None:
        self._pending = None
        self._at_failure = snapshot if self._error else None
        self._send(snapshot)

    def _on_note(self, note: Note, rank: RankState) -> None:
        match note["note"]:
            case "python":
                self.probe.on_python_started(note, rank.programs())
                self._error, self._unprinted, self._exiting_since = None, None, NEVER
                self._at_failure, self._entered = None, None
                self._is_doomed = self.is_saving = self._has_left = False
                self._words.on_python_started()
            case "arrived" | "joined" | "grouped" | "table" | "overwrote":
                self._send(_as_event(self.rank, note))
            case "torch":
                self._on_unusable_gpus(wrong_build(note["build"], os.environ.get("GPU_TYPE", "")))
            case "leaving":
                self._has_left = True
            case "margin":
                self.margin = note["seconds"]
            case "stopping":
                self.saves_until = time.monotonic() + self.margin
                self._send(messages.Stopping(self.rank))
            case "saving":
                self.is_saving = note["on"]
            case "waiting":
                self._on_waiting(note["still"], note["sure"])
            case "doomed" | "failed" | "lingering" | "deadlocked" | "exiting":
                self._on_error_note(note, rank)
            case "stack" | "collectives":
                self._on_answer(note)
            case "samples" | "worker" if self.meter:
                self.meter.on_note(note)

    def _on_unusable_gpus(self, why: str) -> None:
        vendor, in_job = os.environ.get("GPU_TYPE", ""), bool(os.environ.get("EZPZ_JOB_ID"))
        if why and expects_gpus(self._config.gpus, vendor, in_job):
            text = f"the launch has GPUs, and {why}; if the CPU is meant, set {CHOOSE_CPU}"
            text += f"; for a torch that suits them, {REFIT}"
            self._send(Notice(self.rank, text))

    def _on_error_note(self, note: Note, rank: RankState) -> None:
        match note["note"]:
            case "doomed":
                self._unprinted, self._is_doomed = note["error"], bool(note["error"])
                return
            case "lingering":
                self._send(messages.Lingering(self.rank, is_wrapped=not rank.is_python()))
                return
            case "failed":
                self._error, self._error_at = note["error"], time.monotonic()
                self._unprinted, self._is_doomed = None, False
            case "exiting":
                self._exiting_since, self._entered = time.monotonic(), note["entered"]
                self.is_saving = False
        # Python has ended in failure once none of the program's threads and handlers can run.
        # With torch loaded, its process can take a second longer.
        if self._error and self._error["sure"] and rank.is_python():
            failed = self._describe(self._error)
            self._report(failed._replace(pending=note["note"] == "failed"), rank)

    def _on_answer(self, note: Note) -> None:
        if not self._pending:
            self._pending = PendingSnapshot(Snapshot(self.rank, python=True), asked=True)
        if note["note"] == "collectives":
            self._pending.add_collectives(note, self.probe)
            return
        self._pending.add_stack(note)
        failing = self._describe(note["failing"]) if note["failing"] else None
        handling = self._describe(note["handling"]) if note["handling"] else None
        self._pending.snapshot = self._pending.snapshot._replace(failing=failing, handling=handling)
        if not self._error and not failing:
            self._unprinted = note["handling"]

    def _on_waiting(self, seconds: float, sure: bool) -> None:
        before = self._waited if seconds >= self._waited else 0
        self._waited, self._waited_at = seconds, time.monotonic() if sure else -NEVER
        for limit in self._config.report_waits:
            if before < limit <= seconds:
                self._send(messages.Waiting(self.rank, limit, sure))

    def _report_exit(self, status: int, rank: RankState) -> None:
        """Report the process's own status. The probe's error only explains it."""
        error = self._error
        if not status:
            if not rank.is_python() and not rank.stopped:
                self._report_hidden(rank)
        elif error and (rank.is_python() or self._is_pythons(status, error)):
            is_crash = failure.signal_of(status) and rank.is_python()
            status = error["status"] if is_crash else status
            self._report(self._describe({**error, "status": status}), rank)
        elif error:
            earlier = self._describe(error)
            self._report(failure.after_python(status, earlier, self._script_words()), rank)
        else:
            probed = bool(self.probe.pids) and (self._saw_traceback or self._exiting_since != NEVER)
            failed = failure.describe(self.rank, status, [], self._words.text, probed)
            since = time.monotonic() - self._exiting_since
            if failure.signal_of(status) and since >= 0 and (status < 0 or since < SHUTDOWN_TAKES):
                cause = f"{failed.cause}, as Python shut down with its work done"
                failed = failed._replace(kind=Kind.SHUTDOWN, cause=cause)
            self._report(failed, rank)

    def _report_hidden(self, rank: RankState) -> None:
        failed = self._describe(self._error) if self._error else self._hidden_crash(rank)
        # A script may call a Python for its status alone, so only a trial minds a plain exit code.
        if failed and (_is_trial() or not failure.is_plain_exit(failed)):
            text = f"ended with status 0, but its Python had failed: {failed.cause}"
            self._send(Notice(self.rank, text, names_rank=True))
            if failed.kind in OWN_FAULTS:
                self._report(failed._replace(kind=Kind.HIDDEN, status=0), rank)

    def _is_pythons(self, status: int, error: Note) -> bool:
        """Tell whether the script passed on Python's status, or that of its crash at exit."""
        if status > 0 and failure.signal_of(status):
            return time.monotonic() - self._error_at < SHUTDOWN_TAKES
        is_own_fault = self._describe(error).kind is Kind.ERROR
        return status == error["status"] and not (is_own_fault and self._script_words())

    def _script_words(self) -> str:
        """Return the complaint with which a script ends, well after its Python has."""
        ended = self._error_at if self._exiting_since == NEVER else self._exiting_since
        if self._words.written_at < max(ended + JUST_BEFORE, time.monotonic() - JUST_BEFORE):
            return ""
        line = self._words.text.strip().rpartition("\n")[2]
        return "" if line.startswith("+") else line  # `set -x`

    def _python_runs(self) -> bool:
        return bool(self.probe.pids) and not self._error and self._exiting_since == NEVER

    def _hidden_crash(self, rank: RankState) -> Failed | None:
        """Return the failure of a Python behind a script that is gone without a report."""
        if not self._python_runs() or rank.programs():
            return None
        if not self._words.crash():
            is_killed = _is_trial() and not self._has_left
            return Failed(self.rank, Kind.ERROR, 1, "it was killed") if is_killed else None
        text = self._words.text if "Fatal Python" in self._words.text else self._words.crash()
        return failure.describe_crash(self.rank, text)

    def _describe(self, error: Note) -> Failed:
        chain = failure.read_chain(error)
        return failure.describe(self.rank, error["status"], chain, self._words.text, probed=True)

    def _report(self, failed: Failed, rank: RankState) -> None:
        if rank.stopped and failed.reason is Reason.INTERRUPT:
            return
        if self._reported:
            if self._reported.pending and not failed.pending:
                self._reported = self._reported._replace(status=failed.status, pending=False)
                self._send(self._reported)
            return
        if failed.kind is Kind.ERROR:
            failed = self._with_last_moments(failed)
        failed = self._node.explain(failed) if failed.kind in OWN_FAULTS else failed
        failed = self.meter.explain(failed) if self.meter else failed
        self._reported = failed._replace(late=rank.stopped)
        self._send(self._reported)
        if self._at_failure:  # a failure makes the supervisor forget earlier ones
            self._send(self._at_failure)

    def _with_last_moments(self, failed: Failed) -> Failed:
        """Add the last wait and traceback, as the program may have caught the real error."""
        since = min(time.monotonic(), self._exiting_since) - JUST_BEFORE
        if self._waited_at > since:
            failed = failed._replace(waited=int(self._waited))
        if self._words.written_at > since:
            failed = failure.with_last_traceback(failed, self._words.text)
        return failed


def _as_event(rank: int, note: Note) -> Event:
    if note["note"] in ("arrived", "joined"):
        return messages.Rendezvous(rank, joined=note["note"] == "joined")
    if note["note"] == "grouped":
        return messages.Grouped(rank, note["rank"])
    return messages.Wrote(rank, note["path"], note["folder"], note.get("start"))


def _is_trial() -> bool:
    return bool(os.environ.get("EZPZ_RUN_TRIAL"))
