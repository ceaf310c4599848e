"""Keeping a password in an argument of `ezpz_install` off the command lines of uv and pip."""

import os
import re

from ezpz.errors import EzpzError
from ezpz.installer import pip_settings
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


def hide(tools: Tools, arguments: list[str]) -> list[str]:
    """Return the arguments, with each URL that has a login moved to a setting or a private file."""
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
            if name == "index-url":
                tools.settings.pop(name, None)
            tools.add_setting(name, word)
            os.environ.pop(pip_settings.UV_NAMES[name][0], None)  # a flag outranks uv's variable
        elif flag in _FILE_FLAGS or not flag:
            shown += tools.requirements(f"{flag} {word}".strip())
        else:
            raise EzpzError(
                f"a password after {flag} would be on a command line, for all to see",
                "put it in that flag's PIP_* or UV_* variable, or in ~/.netrc",
            )
    return shown
