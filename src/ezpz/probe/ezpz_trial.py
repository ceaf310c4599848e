"""In a trial of a sweep: notes the files that it writes, and gives it a Hydra folder of its own.

Like the probe, this runs in the user's Python, and imports nothing as it starts.
"""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The variable has a name for the sweep's file, and the trial's id. In the run folder, the file
# lists what the trial has written from its beginning, each path ending in a NUL.
VARIABLE, WRITTEN, MOST_WRITTEN = "EZPZ_RUN_TRIAL", "written", 1000
# In a Hydra folder: whose it is. Another sweep's claim is void after so many seconds.
CLAIM, CLAIM_LASTS = ".ezpz-trial", 60
# Trials may well share these: downloads, compiled kernels and the books of a tracker.
_SHARED_FOLDERS = ("data", "dataset", "datasets", "wandb", "mlruns")
# One of these that is read and then written is being added to.
_TABLES = (".json", ".jsonl", ".csv", ".tsv", ".txt", ".yaml", ".md")


def install(channel: Any) -> None:
    """Start watching, if this is a trial. `channel` leads to the agent, or is None."""
    if os.environ.get(VARIABLE):
        watch, leave = Watch(os.environ["EZPZ_RUN_DIR"]), os._exit
        events, on_event = ("open", "os.rename"), watch.on_event

        def _exit(status: int) -> Any:
            if channel and not status:  # or the agent would think that it was killed
                channel.send("leaving")
            leave(status)

        def audit(event: str, args: tuple[Any, ...]) -> None:
            if event in events:
                try:  # noqa: SIM105  (contextlib may not be loaded)
                    on_event(event, *args)
                except Exception:
                    pass
            elif event == "os.exec" and channel:
                channel.send("leaving")

        os._exit = _exit
        watch.wrap_what_is_loaded()
        watch.note_redirected_output()
        sys.addaudithook(audit)


class Watch:
    def __init__(self, run_folder: str) -> None:
        self._file, self._here = os.path.join(run_folder, WRITTEN), os.getcwd()
        self._seen: set[str] = set()
        self._read: set[str] = set()
        kinds = ("CACHE", "TMP", "TEMP", "_HOME")
        named = [text for name, text in os.environ.items() if any(kind in name for kind in kinds)]
        folders = [f"{text.rstrip('/')}/" for text in (*named, "/tmp", "/dev") if text[:1] == "/"]
        self._scratch = tuple(each for each in folders if not f"{self._here}/".startswith(each))
        self._unwrapped: list[tuple[str, str, Callable[[Any], Any]]] = [
            # These open their files outside Python.
            ("torch.serialization", "_open_zipfile_writer", self._noting),
            ("safetensors", "serialize_file", self._noting),
            ("safetensors.torch", "serialize_file", self._noting),
            ("hydra._internal.hydra", "run_job", _in_own_folder),
            ("hydra._internal.core_plugins.basic_launcher", "run_job", _in_own_folder),
        ]

    def on_event(self, event: str, path: Any, other: Any, flags: int, *_: object) -> None:
        is_table = str(path).endswith(_TABLES)
        if event == "os.rename":
            self.note(other)
        elif flags & os.O_TRUNC:
            self.note(path)
        elif is_table and len(self._read) < MOST_WRITTEN and os.path.exists(path):
            self._read.add(os.path.abspath(path))
        self.wrap_what_is_loaded()  # each import opens a file, and so does Hydra before it runs

    def wrap_what_is_loaded(self) -> None:
        for entry in list(self._unwrapped):
            module, name, wrap = entry
            if name in (names := getattr(sys.modules.get(module), "__dict__", {})):
                self._unwrapped.remove(entry)
                names[name] = wrap(names[name])

    def note_redirected_output(self) -> None:
        """Note the file that stdout overwrites, as after `sh -c 'python train.py >log'`."""
        try:
            with open("/proc/self/fdinfo/1") as about:
                flags = int(about.read().split("flags:")[1].split()[0], 8)
            if not flags & os.O_APPEND and os.path.isfile("/proc/self/fd/1"):
                self.note(os.readlink("/proc/self/fd/1"))
        except (OSError, IndexError):
            pass

    def note(self, given: Any) -> None:
        path = os.path.abspath(os.fsdecode(given))
        is_known = path in self._seen or path in self._read
        if is_known or len(self._seen) >= MOST_WRITTEN or self._is_shared(path):
            return
        self._seen.add(path)
        descriptor = os.open(self._file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            os.write(descriptor, os.fsencode(os.path.realpath(path)) + b"\0")
        finally:
            os.close(descriptor)

    def _is_shared(self, path: str) -> bool:
        parts = [part for part in os.path.relpath(path, self._here).split("/") if part != ".."]
        return (
            path.startswith(self._scratch)
            or path.endswith(".lock")
            or any(part[0] == "." or part in _SHARED_FOLDERS or "cache" in part for part in parts)
        )

    def _noting(self, open_writer: Callable[..., Any]) -> Callable[..., Any]:
        def noted(*args: Any, **named: Any) -> Any:
            try:
                for path in (each for each in args if isinstance(each, (str, os.PathLike))):
                    self.note(path)
            except OSError:
                pass
            return open_writer(*args, **named)

        return noted


def _in_own_folder(run_job: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap Hydra's `run_job`, whose folders clash between trials that start in one second."""

    def run(*args: Any, **named: Any) -> Any:
        if "config" in named and "job_dir_key" in named:
            settings = sys.modules["omegaconf"]
            config, key = named["config"], named["job_dir_key"]
            folder = os.path.abspath(str(settings.OmegaConf.select(config, key)))
            if not f"{os.getcwd()}/".startswith(f"{folder}/") and _is_taken(folder):
                with settings.read_write(config):
                    own = f"{folder}-{os.environ[VARIABLE].split()[1][:6]}"
                    settings.OmegaConf.update(config, key, own)
        return run_job(*args, **named)

    return run


def _is_taken(folder: str) -> bool:
    """Claim the folder, unless another trial has. All ranks of a trial get the same answer."""
    ours, claim = os.environ[VARIABLE], os.path.join(folder, CLAIM)
    draft = f"{claim}-{os.urandom(4).hex()}"
    try:
        os.makedirs(folder, exist_ok=True)
        with open(draft, "x") as file:
            file.write(ours)
        try:
            os.link(draft, claim)
        except FileExistsError:
            with open(claim) as file:
                theirs = file.read()
            is_recent = time.time() - os.path.getmtime(claim) < CLAIM_LASTS
            return theirs != ours and (is_recent or theirs.split()[:1] == ours.split()[:1])
        finally:
            os.remove(draft)
    except OSError:  # Hydra says what is wrong with the folder
        pass
    return False
