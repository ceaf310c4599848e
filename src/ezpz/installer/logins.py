"""Keeping a password in an argument of `ezpz_install` off the command lines of uv and pip."""

import os
import re

from ezpz.errors import EzpzError
from ezpz.installer import packages, pip_settings
from ezpz.installer.tools import Tools

_LOGIN = re.compile(r"https?://[^/\s]*@")
# A flag that takes a URL: pip's setting of the same meaning.
_SETTINGS = {
    "-i": "index-url",
    "--index-url": "index-url",
    "--extra-index-url": "extra-index-url",
    "-f": "find-links",
    "--find-links": "find-links",
}
_FILE_FLAGS = ("-e", "--editable", "-r", "--requirement", "-c", "--constraint")
_OTHER_FLAGS = ("--index", "--default-index", "--proxy")


def take_arguments() -> list[str]:
    """The arguments of `ezpz_install`, which come in a variable since `ps` shows none of those."""
    return os.environ.pop("_EZPZ_ARGUMENTS").split("\x1f")[:-1]


def hide(tools: Tools, arguments: list[str]) -> list[str]:
    """The arguments, with each URL that has a login moved to a setting or a private file."""
    shown: list[str] = []
    for word in arguments:
        if not _LOGIN.search(word):
            shown.append(word)
            continue
        flag = ""
        if joined := re.fullmatch(r"(--[\w-]+(?==)|-\w)=?(.+)", word):
            flag, word = joined.groups()
        elif shown and shown[-1] in (*_SETTINGS, *_FILE_FLAGS, *_OTHER_FLAGS):
            flag = shown.pop()
        if name := _SETTINGS.get(flag):
            others = "" if name == "index-url" else tools.settings.get(name, "")
            tools.settings[name] = f"{others} {word}".strip()
            os.environ.pop(pip_settings.UV_NAMES[name][0], None)  # a flag outranks uv's variable
        elif flag in _FILE_FLAGS or not flag:
            shown += packages.as_requirements_file(tools, f"{flag} {word}".strip())
        else:
            raise EzpzError(
                f"a password after {flag} would be on a command line, for all to see",
                "put it in that flag's PIP_* or UV_* variable, or in ~/.netrc",
            )
    return shown
