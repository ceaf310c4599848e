"""The class that programs use."""

import os
import sys
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ezpz.common.env import is_switched_on
from ezpz.common.text import printable
from ezpz.errors import EzpzError
from ezpz.history.render import plots, report
from ezpz.history.storage import sinks
from ezpz.history.storage.folder import REPORT, MetricsFolder
from ezpz.history.storage.run_info import describe_job, describe_program
from ezpz.history.storage.table import Series, steps_to_drop
from ezpz.history.sync.background import background
from ezpz.history.sync.steps import ANYWHERE, Update
from ezpz.history.values import flatten, plain_metrics
from ezpz.history.warn import inform, say
from ezpz.utils import setup_wandb, summarize_dict
from ezpz.utils.tracking import live_wandb_run

PathLike = str | os.PathLike[str]
BACKENDS = ("jsonl", *sinks.BACKENDS, "wandb", "none")
LOCAL_SWITCHES = ("EZPZ_NO_DISTRIBUTED_HISTORY", "EZPZ_LOCAL_HISTORY")
# Keywords of `finalize` that older programs pass.
IGNORED = {
    *("append_tplot", "title", "data", "dataset", "xkey", "plot_kwargs", "subplots_kwargs"),
    *("tplot_type", "env_info", "timings"),
}
# A loop that does nothing but update would starve the thread that writes.
MAX_QUEUE = 5000
MAX_SHOWN = 8


class Values(dict[str, list[Any]]):
    """Each key's values. Its repr is short, since programs print it."""

    def __repr__(self) -> str:
        names = {key: f"{key} ({len(values)} values)" for key, values in self.items()}
        shown = [text for key, text in names.items() if key.rpartition("/")[0] not in self]
        statistics = ", with their statistics" if len(shown) < len(self) else ""
        return f"<{', '.join(shown)}{statistics}>"


class History:
    """Call `update` in the loop on every rank, and `finalize` at the end on rank 0."""

    def __init__(
        self,
        keys: Iterable[str] | None = None,
        *,
        report_dir: PathLike | None = None,
        report_enabled: bool = True,
        jsonl_path: PathLike | None = None,
        jsonl_overwrite: bool = False,
        distributed_history: bool = True,
        project_name: str | None = None,
        backends: str | Iterable[str] | None = None,
        config: Any = None,
        outdir: PathLike | None = None,
        tracker: Any = None,
    ) -> None:
        self.history: dict[str, list[Any]] = {key: [] for key in keys or ()}
        self._config = config
        self._updated = False
        self._report_enabled, self._report_dir = report_enabled, _path(report_dir)
        self._metrics_folder = MetricsFolder(
            _path(outdir) or self._report_dir, project_name, _path(jsonl_path), jsonl_overwrite
        )
        self._metrics_folder.info.update(describe_program(config))
        self._background = background(os.getpid())
        self._channel = self._background.channel
        self._channel.look_for_group()
        self._wandb: sinks.Wandb | None = None
        self._add_sinks(_backends(backends), project_name, tracker)
        shared = distributed_history and not is_switched_on(*LOCAL_SWITCHES)
        self._recorder = self._background.add(_call_site(), self._metrics_folder, shared)

    @property
    def data(self) -> dict[str, list[Any]]:
        return self.history

    def _add_sinks(self, backends: set[str] | None, project: str | None, tracker: Any) -> None:
        chosen: dict[str, sinks.Sink] = {}
        if tracker is not None:
            chosen["to the tracker"] = sinks.Tracker(tracker)
        for name, backend in sinks.BACKENDS.items():
            if name in (backends or ()) and self._channel.rank == 0:
                chosen[backend.description] = backend.make_sink()
        if backends != {"none"}:
            self._wandb = chosen["to W&B"] = sinks.Wandb()
            wanted = "wandb" in backends if backends else project is not None
            if wanted and self._channel.rank == 0 and not live_wandb_run():
                with self._metrics_folder.guard("to W&B"):
                    setup_wandb(project_name=project, config=self._config)
        self._metrics_folder.sinks.update(
            {what: sinks.WaitForAllRanks(sink) for what, sink in chosen.items()}
        )

    def update(
        self,
        metrics: Mapping[Any, Any],
        precision: int = 6,
        use_wandb: bool | None = None,
        commit: bool = True,
        summarize: bool = True,
        step: int | None = None,
    ) -> str:
        """Record this rank's values, and return them as a line for the log."""
        if not hasattr(metrics, "items"):
            raise TypeError(f"update takes a dict of metrics, not {type(metrics).__name__}")
        values = plain_metrics(metrics)
        step = None if step is None else int(step)
        for name, value in values.items():
            self.history.setdefault(name, []).append(value)
        self._channel.look_for_group()
        if not self._updated:
            self._updated = True
            self._background.register_exit_handler()
        recorder, is_rank_0 = self._recorder, self._channel.rank == 0
        recorder.finalized = False
        if is_rank_0 or recorder.shared:
            site = _call_site() if step is None else ANYWHERE
            collectives = self._channel.count_collectives()
            recorder.queue.append(Update(time.time(), site, step, values, collectives))
        if is_rank_0 and self._wandb and live_wandb_run():
            with self._metrics_folder.guard("to W&B"):
                self._wandb.log(metrics, values, step, commit, wanted=use_wandb is not False)
        if is_rank_0 and len(recorder.queue) > MAX_QUEUE:
            time.sleep(0.001)
        return printable(summarize_dict(flatten(values), precision)) if summarize else ""

    def finalize(
        self,
        outdir: PathLike | None = None,
        run_name: str | None = None,
        dataset_fname: str | None = None,
        num_chains: int = 128,
        warmup: float = 0.0,
        verbose: bool = False,
        save: bool = True,
        plot: bool = True,
        **ignored: Any,
    ) -> dict[str, list[Any]]:
        """Write the plots and the report, and return each key's values after the warm-up."""
        if unknown := ignored.keys() - IGNORED:
            raise TypeError(f"finalize() got an unexpected keyword argument {min(unknown)!r}")
        warmup = warmup or 0
        if warmup < 0:
            raise ValueError(f"warmup={warmup} is neither a count of steps nor a fraction of them")
        self._channel.look_for_group()
        self._recorder.finalized = True
        if self._channel.rank != 0:
            items = self.history.items()
            return Values({key: each[steps_to_drop(warmup, len(each)) :] for key, each in items})

        output, failures = self._metrics_folder, self._metrics_folder.failures
        with self._background.lock:
            output.redirect(_path(outdir), run_name, dataset_fname)
        notes = self._background.finish(self._recorder)
        for note in notes:
            say(note)
        with self._background.lock:
            table = output.table
            first_row = table.first_row(warmup)
            run, own = plots.measured(table.series(first_row)), table.own(first_row)
            statistics = table.statistics()
            kept = table.statistics(first_row) if first_row else statistics
        self.history.update({key: each for key, each in statistics.items() if key not in own})
        if not own and not run:
            notes.append("nothing was recorded")
        if first_row:
            amount = f"{warmup:.0%} of the" if warmup < 1 else f"{warmup:.0f}"
            notes.append(f"the first {amount} steps are left out as warm-up")
        title = f"{output.name}: {dataset_fname}" if dataset_fname else output.name
        drawn = plots.overlay({title: run}) if plot else {}
        with output.guard("to the terminal"):
            plots.show(dict(list(drawn.items())[: None if verbose else MAX_SHOWN]))
            if verbose:
                plots.emit(report.as_text(report.summary(run)))
        if save:
            with output.guard("the report"):
                folder = self._save(_path(outdir), title, notes, run, drawn)
                if output.failures > failures:
                    say(f"saved only in part, in {folder}")
                else:
                    inform(f"saved in {folder}")
        return Values({**own, **{key: each for key, each in kept.items() if key not in own}})

    def _save(
        self,
        outdir: Path | None,
        title: str,
        notes: list[str],
        run: list[Series],
        drawn: plots.Plots,
    ) -> Path:
        output, pictures = self._metrics_folder, {}
        hosts = {0: output.info["host"], **self._background.hosts()}
        facts = {"ranks": self._channel.world_size, **describe_job()}
        with self._background.lock:
            folder = output.final_folder(outdir)
            output.info.update(facts, seconds=round(output.table.seconds(), 1))
            output.write_info(folder)
        if drawn:
            with output.guard("the text plots"):
                plots.save_text(drawn, folder)
            with output.guard("the pictures"):
                pictures = plots.save_pictures(drawn, folder, title)
        if self._report_enabled:
            path = (output.claim(self._report_dir) if self._report_dir else folder) / REPORT
            report.write(path, title, notes, run, hosts, output.info, pictures)
        return folder


def _call_site() -> str:
    """Name the line that called our caller, and the one that called that, alike on all ranks."""
    frame = sys._getframe(2)
    outer = frame.f_back or frame
    file = frame.f_code.co_filename.rpartition("/")[2]
    return f"{file}:{frame.f_lineno}<{outer.f_lineno}"


def _path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path).expanduser().absolute()


def _backends(given: str | Iterable[str] | None) -> set[str] | None:
    origin = "backends=" if given is not None else "EZPZ_TRACKER_BACKENDS"
    given = os.environ.get(origin, "") if given is None else given
    words = given.split(",") if isinstance(given, str) else given
    names = {word.strip().lower() for word in words} - {""}
    if unknown := names - {*BACKENDS}:
        raise EzpzError(
            f"History has no backend {min(unknown)!r} (from {origin})",
            f"choose from {', '.join(BACKENDS)}",
        )
    return names or None
