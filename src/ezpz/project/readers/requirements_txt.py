"""Requirements files, as pip reads them."""

import os
import re
from pathlib import Path

from ezpz.project import needs
from ezpz.project.readers.text import read_text

_INCLUDE = re.compile(r"(?:-r\s*|--requirement[\s=]+)(.+)")
_INCLUDE_OR_CONSTRAIN = re.compile(r"(?:-[rc]\s*|--(?:requirement|constraint)[\s=]+)(.+)")


def read(file: Path) -> list[needs.Need]:
    lines = read_text(file).replace("\\\n", " ").splitlines()
    return needs.parse(filter(None, (re.sub(r"(^|\s)#.*", "", line).strip() for line in lines)))


def with_included(files: list[Path], constraints: bool) -> list[Path]:
    """Return the files and those that they name after -r; with `constraints`, after -c too."""
    found, flag = list(files), _INCLUDE_OR_CONSTRAIN if constraints else _INCLUDE
    for file in found:
        for named in filter(None, (flag.match(line.text) for line in read(file))):
            included = Path(os.path.normpath(file.parent / named[1].strip("\"'")))
            if os.path.isfile(included) and included not in found:
                found.append(included)
    return found
