"""Taking secrets out of text that is shown or stored."""

import os
import re
import shlex
from collections.abc import Sequence

HIDDEN = "***"
_KEY = r"(?:api|access|secret|wandb)[_.-]?key"
_NAME = rf"(?:token|secret|password|passwd|passphrase|credentials?|{_KEY})"
_SECRET_VARIABLE = re.compile(rf"(?:{_NAME}|_key|_jwt|cookie)(?:$|_)", re.IGNORECASE)
_SECRET_FLAG = re.compile(rf"-[\w.-]*{_NAME}$", re.IGNORECASE)
_PATTERNS = (
    re.compile(r"(://)[^/\s]+(?=@)"),
    re.compile(rf"({_NAME}=)[^\s&'\"]+", re.IGNORECASE),
    re.compile(rf"""({_NAME}["']\s*:\s*["'])[^"']+""", re.IGNORECASE),
    re.compile(r"(\bBearer )[\w.~+/=-]{8,}"),
    re.compile(r"()\b(?:hf_|ghp_|github_pat_|glpat-|sk-)[\w-]{20,}"),
)
# Shorter values are switches, such as USE_TOKEN=true.
SHORTEST_SECRET = 8


def redact(text: str) -> str:
    """Hide passwords in URLs, `token=...`, and the values of variables named like secrets."""
    for name, value in os.environ.items():
        if len(value) >= SHORTEST_SECRET and value in text and _SECRET_VARIABLE.search(name):
            text = text.replace(value, HIDDEN)
    for pattern in _PATTERNS:
        text = pattern.sub(rf"\g<1>{HIDDEN}", text)
    return text


def show_command(words: Sequence[str]) -> str:
    """A command as one would type it, without its secrets."""
    previous = ["", *words]
    return shlex.join(
        HIDDEN if _SECRET_FLAG.match(before) and not word.startswith("-") else redact(word)
        for before, word in zip(previous, words, strict=False)
    )
