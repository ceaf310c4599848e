"""Lets Lightning save and requeue on Slurm's signal, which it omits under torchrun's variables.

Without those variables it would refuse some sizes, and other programs need them. So they stay, and
Lightning is offered a callback through the entry point that it has for plug-ins. Like the probe,
this runs in the user's Python, and imports nothing as it starts.
"""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SIGNAL_TAKES = 3.0  # seconds, at most, to reach every rank
ENTRY_POINTS = f"""
[lightning.pytorch.callbacks_factory]
ezpz = {__name__}:for_lightning
[pytorch_lightning.callbacks_factory]
ezpz = {__name__}:for_pytorch_lightning
"""


def install() -> None:
    """Offer the plug-in, if the supervisor says that this launch may requeue its job."""
    if os.environ.get("EZPZ_REQUEUE"):
        sys.meta_path.append(_Finder)


class _Finder:
    @staticmethod
    def find_spec(*_: object, **__: object) -> None:
        return None

    @staticmethod
    def find_distributions(*_: object, **__: object) -> list[Any]:
        """Show the plug-in to Lightning alone, so that no list of packages has it."""
        frame: Any = sys._getframe()
        while frame and frame.f_code.co_name != "_load_external_callbacks":
            frame = frame.f_back
        if not frame:
            return []
        from importlib.metadata import PathDistribution
        from pathlib import Path

        class PlugIn(PathDistribution):
            def read_text(self, filename: object) -> str:
                return ENTRY_POINTS if filename == "entry_points.txt" else "Name: ezpz-lightning"

        return [PlugIn(Path(__file__))]


def for_lightning() -> list[Any]:
    return _callbacks("lightning.pytorch")


def for_pytorch_lightning() -> list[Any]:
    return _callbacks("pytorch_lightning")


def _callbacks(package: str) -> list[Any]:
    import signal
    import threading
    from importlib import import_module

    try:
        base = import_module(package).Callback
        trainers = import_module(f"{package}.trainer.connectors.accelerator_connector")
        signals = import_module(f"{package}.trainer.connectors.signal_connector")
        handler = signals._SignalConnector._slurm_sigusr_handler_fn
        torchruns = trainers.TorchElasticEnvironment
        if not trainers.SLURMEnvironment.detect():  # as in an interactive job
            return []
    except (ImportError, AttributeError) as error:
        advice = "this Lightning saves and requeues only with --no-torchelastic"
        print(f"ezpz: warning: {advice} ({error})", file=sys.stderr)
        return []

    class SaveAndRequeue(_Saver, base):  # type: ignore[misc,valid-type]
        def on_train_start(self, trainer: Any, *_: object) -> None:
            """Handle SIGUSR1 for this fit. Lightning puts the earlier handler back afterwards."""
            if (
                type(trainer._accelerator_connector.cluster_environment) is not torchruns
                or signal.getsignal(signal.SIGUSR1) != signal.SIG_DFL
                or threading.current_thread() is not threading.main_thread()
            ):
                return

            def save(*_: object) -> None:
                handler(trainer._signal_connector, signal.SIGUSR1, None)
                if os.environ.get("EZPZ_UNTIL_DONE"):  # such a job cannot be requeued
                    raise SystemExit(0)

            self._save = save
            has_peers = trainer.world_size > 1 and sys.modules["torch.distributed"].is_initialized()
            self._vote = _RequeueVote() if has_peers else None
            signal.signal(signal.SIGUSR1, self._on_signal if self._vote else self._save)

        def __reduce__(self) -> tuple[object, ...]:
            return base, ()  # another process could not import this class

    return [SaveAndRequeue()]


class _Saver:
    """Calls Lightning's own handler, whose save is a collective, between two batches.

    Called by the signal itself, it hangs if the ranks are at different points of a batch.
    """

    _save: Any
    _vote: _RequeueVote | None = None
    _is_in_batch = False

    def _on_signal(self, *_: object) -> None:
        # A loader's worker inherits this handler, and the connection to the store.
        if self._vote and not self._vote.was_warned and self._vote.pid == os.getpid():
            self._vote.was_warned = True
            # A long hook may keep the next batch off until the job's time is up.
            if not self._is_in_batch and self._vote.all_are_here():
                self._save()

    def on_train_batch_start(self, *_: object, **__: object) -> None:
        self._is_in_batch = True

    def on_train_batch_end(self, trainer: Any, *args: Any, **_: object) -> None:
        if self._vote and self._vote.was_warned:
            index = args[3:]  # the batch's, and in a validation its loader's
            place = f"{trainer.current_epoch} {trainer.global_step} {trainer.training} {index}"
            if self._vote.agrees_on(place):
                self._save()
        if self._vote:
            self._vote.batches += 1
        self._is_in_batch = False

    on_validation_batch_start = on_train_batch_start
    on_validation_batch_end = on_train_batch_end

    def on_train_end(self, *_: object) -> None:
        self._vote = None


class _RequeueVote:
    """Finds a place at which all ranks save. Nothing is sent unwarned."""

    _rounds = 0

    def __init__(self) -> None:
        self.pid, self.batches = os.getpid(), 0
        self._start_round()

    def _start_round(self) -> None:
        _RequeueVote._rounds += 1
        self._key, self.was_warned = f"ezpz/requeue/{_RequeueVote._rounds}", False

    def all_are_here(self) -> bool:
        """Tell whether the signal found all ranks after the same batch and collective."""
        dist = sys.modules["torch.distributed"]
        store, key = dist.distributed_c10d._get_default_store(), f"{self._key}/at once"
        try:  # on a GPU, a rank goes on from a collective that the others have not begun
            place = f"{self.batches} {dist.group.WORLD._get_sequence_number_for_group()}"
        except (AttributeError, RuntimeError):  # a backend that does not count them
            return False
        is_last = store.add(f"{key} at {place}", 1) == dist.get_world_size()
        deadline = time.monotonic() + SIGNAL_TAKES
        while not is_last and not store.check([key]) and time.monotonic() < deadline:
            time.sleep(0.1)
        if store.compare_set(key, "", "yes" if is_last else "no") != b"yes":
            return False
        self._start_round()
        return True

    def agrees_on(self, place: str) -> bool:
        """Tell whether to save here. The first rank to come decides: yes, once all ask."""
        dist = sys.modules["torch.distributed"]
        store, key = dist.distributed_c10d._get_default_store(), self._key
        answer = "yes" if store.add(f"{key}/all ask", 0) else "no"
        if store.compare_set(f"{key}/save at {place}", "", answer) == b"yes":
            self._start_round()
            return True
        if store.add(f"{key}/asked at {place}", 1) == dist.get_world_size():
            store.add(f"{key}/all ask", 1)
        return False
