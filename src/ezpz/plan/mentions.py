"""Which files of code a command may read: those that it names, and those that they name in turn.

That errs towards too many, as any word of an import or a string counts.
"""

import os
import re
from collections.abc import Iterable

from ezpz.common.files import read_text

_IMPORTS_AND_STRINGS = re.compile(
    r"""import\s*\([^)]*\)|^\s*(?:from|import)\s.*|'[^'\n]*'|"[^"\n]*"|;\s*(?:from|import)\s.*""",
    re.M,
)
# A module that has both may load all of its own folder, and of each folder that it names.
_LISTS = re.compile(r"glob|listdir|scandir|iterdir|walk|iter_modules")
_LOADS = re.compile(
    r"import_module|__import__|spec_from_file|run_path|\bexec\(|yaml\.\w*load|OmegaConf\.load"
)


class Mentions:
    def __init__(self, files: Iterable[str]) -> None:
        self._by_name: dict[str, set[str]] = {}
        self._by_folder: dict[str, set[str]] = {}  # by the name of any of its last three folders
        for file in files:
            *folders, name = file.split(os.sep)
            stem, is_package = os.path.splitext(name)[0], name in ("__init__.py", "__main__.py")
            self._by_name.setdefault(folders[-1] if is_package else stem, set()).add(file)
            for folder in folders[-3:]:
                self._by_folder.setdefault(folder, set()).add(file)
        self._named_in: dict[str, set[str]] = {}

    def reached_by(self, command: list[str]) -> set[str]:
        reached, pending = set[str](), _named(" ".join(command), self._by_name)
        while pending:
            reached.add(file := pending.pop())
            if file not in self._named_in:
                self._named_in[file] = self._read(file)
            pending |= self._named_in[file] - reached
        return reached

    def _read(self, file: str) -> set[str]:
        source = re.sub(r"(?m)^\s*#.*", "", read_text(file))
        if not file.endswith(".py"):
            return _named(source, self._by_name)
        text = " ".join(_IMPORTS_AND_STRINGS.findall(source))
        files = _named(text, self._by_name)
        if _LISTS.search(source) and _LOADS.search(source):
            if "__file__" in source or "__path__" in source:
                text += f" {os.path.basename(os.path.dirname(file))}"
            files |= _named(text, self._by_folder)
        return files


def _named(text: str, files: dict[str, set[str]]) -> set[str]:
    long = set(re.findall(r"[\w.+-]+", text))
    words = {*long, *(os.path.splitext(word)[0] for word in long), *re.findall(r"\w+", text)}
    return {file for word in words & files.keys() for file in files[word]}
