"""Taking secrets out of text that is shown or stored."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HIDDEN = "***"
# A variable with a shorter value is a switch, such as USE_TOKEN=true.
SHORTEST_SECRET = 8
DEEPEST = 10  # levels of a configuration

# A tokenizer's special tokens, such as --eos_token, are not credentials.
_TOKEN = r"(?<!(?:eos|bos|pad|unk|sep|cls)[_-])(?<!mask[_-])token"
_NAMED_KEY = r"(?:api|access|secret|wandb)[_.-]?key"
# Any upper-case NAME_KEY counts too, except EZPZ_JOB_KEY, which holds the job's id.
_VARIABLE_KEY = r"(?-i:(?<!EZPZ_JOB)_KEY)"
_WORD = (
    rf"(?:{_TOKEN}|{_NAMED_KEY}|{_VARIABLE_KEY}"
    r"|secrets?|password|passwd|passphrase|credentials?|jwt|cookie)"
)
_FLAG = rf"(?<![\w.-])--?[\w.-]{{0,60}}?{_WORD}"
# A quote may be escaped, or be spelt as it is within a shell's single quotes.
_QUOTE = r"""(?:'"'"'|'\\''|\\*["'])"""
_QUOTED = rf"(?P<quote>{_QUOTE})(?:\\.|.)*?(?:(?P=quote)|(?m:$))"  # the text may have been cut
_PLAIN = r"""(?:[^\s&'"\\]|\\+(?![\\'"]))+"""
# Each pattern's first group stays, and the rest of its match is hidden.
_PATTERNS = (
    r"(://)[^/\s]+(?=@)",  # https://user:password@host
    r"(://[^\s?]+\?)[^\s`'\")]+",  # a URL's query, which may hold a signature under any name
    rf"(?i)({_FLAG}[ \t]+|{_WORD}(?:=| = |{_QUOTE}\s*:\s*|: )|{_FLAG}{_QUOTE},\s*){_QUOTED}",
    rf"(?i)({_FLAG}[ \t]+(?!-)|{_WORD}=(?!=)){_PLAIN}",  # --token ..., token=...
    r"(\bBearer |(?i:\bAuthorization: (?:Basic|token) ))[\w.~+/=-]{8,}",
    # Tokens with a well-known prefix. A file's name may have one too, and is made of short words.
    r"()\b(?:hf_|ghp_|sk-)(?=[\w-]{0,200}?[^\W_]{20})[\w-]+",
    r"()\b(?:github_pat_|glpat-|sk-proj-|sk-ant-)[\w-]{20,}",
)


def is_secret_name(name: str) -> bool:
    """Tell whether a flag, a setting or a variable with this name holds a secret."""
    # In an upper-case variable the word may also stand in the middle, as in GITHUB_TOKEN_CI.
    ending = "(?:$|_)" if name.isupper() else "$"
    return re.search(_WORD + ending, name, re.IGNORECASE) is not None


def redact(text: str) -> str:
    """Hide the secrets in `text`: those that the environment holds, and those known by form."""
    for name in list(os.environ):
        value = os.environ.get(name, "")  # another thread may have unset it meanwhile
        if len(value) >= SHORTEST_SECRET and value in text and is_secret_name(name.upper()):
            text = text.replace(value, HIDDEN)
        elif name.lower().endswith("_proxy"):
            # curl and pip accept user:password@host without a scheme, which no pattern matches.
            login = value.rpartition("://")[2].rpartition("@")[0]
            if ":" in login:
                text = text.replace(login, HIDDEN)
    for pattern in _PATTERNS:
        text = re.sub(pattern, rf"\g<1>{HIDDEN}", text)
    return text


def show_command(words: Sequence[str]) -> str:
    """Return a command as one would type it, without its secrets."""
    return shlex.join(map(redact, _without_secret_arguments(words)))


def public(value: Any, name: str = "", depth: int = 0) -> Any:
    """Return a configuration as JSON's types, without its secrets."""
    if value is None or isinstance(value, bool):
        return value
    if is_secret_name(name):
        return HIDDEN
    kind = type(value)  # a dict with attributes may raise KeyError for one that it lacks
    if hasattr(kind, "shape") and value.shape == ():
        value = value.item()
    if fields := getattr(kind, "__dataclass_fields__", None) or getattr(kind, "_fields", ()):
        value = {field: getattr(value, field, None) for field in fields}
    elif not isinstance(value, Mapping) and (not depth or "Namespace" in kind.__name__):
        value = getattr(value, "__dict__", value)
    if isinstance(value, int | float):
        return value if abs(value) < float("inf") else str(value)
    if isinstance(value, str | bytes) or not isinstance(value, Mapping | Sequence):
        return redact(str(value))
    if depth == DEEPEST:
        return "..."
    if isinstance(value, Mapping):
        return {str(key): public(item, str(key), depth + 1) for key, item in value.items()}
    return [public(item, "", depth + 1) for item in _without_secret_arguments(value)]


def _without_secret_arguments(words: Sequence[Any]) -> Iterator[Any]:
    follows_secret_flag = False
    for word in words:
        is_flag = isinstance(word, str) and word.startswith("-")
        name, equals, _ = word.partition("=") if isinstance(word, str) else ("", "", "")
        if follows_secret_flag and not is_flag:
            yield HIDDEN
        else:
            is_setting = equals and re.fullmatch(r"[\w.+-]+", name) and is_secret_name(name)
            yield f"{name}={HIDDEN}" if is_setting else word
        follows_secret_flag = is_flag and not equals and is_secret_name(word)
