"""Reports on a launch that has not failed: late ranks, a long silence, and `ezpz stacks`."""

from ezpz.launch import hang
from ezpz.launch.control import Control
from ezpz.launch.evidence import Evidence
from ezpz.launch.run_folder import STACKS
from ezpz.launch.session import Session, seconds_setting

# An agent waits 3 s for its rank's stack; the rest is for the trip.
STACKS_PATIENCE = 6.0
REQUEST_POLL = 1.0


class Watchman:
    def __init__(self, session: Session, evidence: Evidence, control: Control) -> None:
        self.session = session
        self.evidence = evidence
        self.control = control
        self.late_after = seconds_setting("EZPZ_LATE_AFTER", 60)
        self.silent_after = seconds_setting("EZPZ_SILENT_AFTER", 600)
        self.collecting = False
        self._deadline = self._next_poll = 0.0
        self._first_arrival: float | None = None
        self._done: set[str] = set()  # each notice is given once
        self._reasons: list[str] = []  # for the stacks being collected
        self._requests: list[str] = []

    def collect(self, now: float) -> None:
        if not self.collecting:
            self.collecting, self._deadline = True, now + STACKS_PATIENCE
            self.evidence.stacks.clear()
            self.control.post("stacks")

    def review(self, now: float, silence: float, stopping: bool) -> None:
        if self.collecting and (now > self._deadline or self._all_answered()):
            self.collecting = False
            self._deliver(silence)
        if stopping:
            return
        if now > self._next_poll and not self.collecting:
            self._next_poll = now + REQUEST_POLL
            self._requests = self.session.folder.new_requests()
            if self._requests:
                self.collect(now)
        self._name_late_ranks(now)
        # A program that does not use setup_torch announces nothing; its stacks tell.
        unannounced = not self.evidence.arrived and silence > self.late_after
        for reason, due in (("rendezvous", unannounced), ("silence", silence > self.silent_after)):
            if due and self._is_first(reason):
                self._reasons.append(reason)
                self.collect(now)

    def _all_answered(self) -> bool:
        evidence = self.evidence
        if len(evidence.stacks) + len(evidence.ended) < len(evidence.reported_hosts):
            return False
        return all(
            rank in evidence.stacks or rank in evidence.ended for rank in evidence.reported_hosts
        )

    def _is_first(self, notice: str) -> bool:
        first = notice not in self._done
        self._done.add(notice)
        return first

    def _name_late_ranks(self, now: float) -> None:
        evidence = self.evidence
        if now > self.late_after and self._is_first("unstarted"):
            ranks = [rank for rank in evidence.running() if rank not in evidence.reported_hosts]
            if ranks:
                self.session.warn(f"the launcher has not yet started {evidence.name(ranks)}")
        if evidence.arrived and self._first_arrival is None:
            self._first_arrival = now
        waited = 0 if self._first_arrival is None else now - self._first_arrival
        if waited > self.late_after and self._is_first("absent"):
            self._warn_absent(evidence.absent_from_rendezvous())

    def _warn_absent(self, ranks: list[int]) -> None:
        if ranks:
            self.session.warn(
                f"after {self.late_after:g} s the rendezvous still waits for "
                f"{self.evidence.name(ranks)}; `ezpz stacks` shows where they are"
            )

    def _deliver(self, silence: float) -> None:
        if self._requests:
            report = [" ".join(self._requests), *hang.stacks_report(self.evidence), ""]
            self.session.folder.write(STACKS, "\n".join(report))
        if "silence" in self._reasons:
            header = f"ezpz: no output for {silence:.0f} s. The job goes on; its ranks are here:"
            self.session.output.say("\n".join([header, *hang.stacks_report(self.evidence)]))
        if "rendezvous" in self._reasons:
            groups = hang.group_ranks(self.evidence)
            if hang.is_at_rendezvous(groups):
                absent = [group for group in groups if not hang.is_at_rendezvous([group])]
                self._warn_absent([rank for group in absent for rank in group.ranks])
        self._requests, self._reasons = [], []
