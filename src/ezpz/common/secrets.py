"""Taking secrets out of text that is shown or stored."""

import os
import re
import shlex
from collections.abc import Sequence

HIDDEN = "***"
# A variable with a shorter value is a switch, such as USE_TOKEN=true.
SHORTEST_SECRET = 8

# A tokenizer's special tokens, such as --eos_token, are not credentials.
_TOKEN = r"(?<!(?:eos|bos|pad|unk|sep|cls)[_-])(?<!mask[_-])token"
_NAMED_KEY = r"(?:api|access|secret|wandb)[_.-]?key"
# Any upper-case NAME_KEY counts too, except EZPZ_JOB_KEY, which holds the job's id.
_VARIABLE_KEY = r"(?-i:(?<!EZPZ_JOB)_KEY)"
_WORD = (
    rf"(?:{_TOKEN}|{_NAMED_KEY}|{_VARIABLE_KEY}"
    r"|secret|password|passwd|passphrase|credentials?|jwt|cookie)"
)
# Each pattern's first group stays, and the rest of its match is hidden.
_PATTERNS = (
    r"(://)[^/\s]+(?=@)",  # https://user:password@host
    r"(://[^\s?]+\?)[^\s`'\")]+",  # a URL's query, which may hold a signature under any name
    rf"(?i)({_WORD}=)[^\s&'\"]+",  # token=...
    rf"""(?i)({_WORD}["']\s*:\s*["'])[^"']+""",  # "token": "..."
    r"(\bBearer )[\w.~+/=-]{8,}",
    r"()\b(?:hf_|ghp_|github_pat_|glpat-|sk-)[\w-]{20,}",  # tokens with a well-known prefix
)


def is_secret_name(name: str) -> bool:
    """Does a flag, a setting or a variable with this name hold a secret?

    A flag or setting must end in a word such as `token`. In an upper-case variable the word may
    also stand in the middle, as in GITHUB_TOKEN_CI.
    """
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
    """A command as one would type it, without its secrets."""
    shown, follows_secret_flag = [], False
    for word in words:
        is_flag = word.startswith("-")
        shown.append(HIDDEN if follows_secret_flag and not is_flag else redact(word))
        follows_secret_flag = is_flag and "=" not in word and is_secret_name(word)
    return shlex.join(shown)
