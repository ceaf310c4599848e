"""Host names, host files and node lists.

The shell library has the same rules (text.awk, hosts.awk), and tests compare the two. Python needs
its own copy because thousands of ranks must not each start a shell.
"""

import itertools
import os
import re
from collections.abc import Iterator

from ezpz.cluster.slurm import MAX_HOSTS
from ezpz.common.files import decode_text, read_whole
from ezpz.errors import EzpzError

_FIRST_WORD = re.compile(r"^[^\S\n]*([^\s#]+)", re.MULTILINE)
_ADDRESS_IN_BRACKETS = re.compile(r"\[(.*:.*)\]")
_SPAN = r"\d{1,15}(?:-\d{1,15})?"
_RANGES = re.compile(rf"\[({_SPAN}(?:,{_SPAN})*)\]")
_FIRST_OF_RANGES = re.compile(r"\[([0-9]{1,18})(?:[-,][^][]*)?\]")


def host_key(name: str) -> str:
    """Return x1 for X1, x1.site and x1-hsn0.hsn.site alike. An IPv4 address stays whole."""
    if re.fullmatch(r"[0-9.]+", name):
        return name
    return re.sub(r"-(hsn|ib|opa|eth)[0-9]*$", "", name.lower().partition(".")[0])


def same_host(one: str, other: str) -> bool:
    return host_key(one) == host_key(other)


def first_host(nodelist: str) -> str:
    """Return the first host of a Slurm node list: gpu008 for `gpu[008-010],elm`."""
    host = _FIRST_OF_RANGES.sub(r"\1", nodelist).partition(",")[0]
    if not host or "[" in host or "]" in host:
        raise EzpzError(f"cannot read the node list {nodelist!r}", "set MASTER_ADDR")
    return host


def read_hostfile(path: str | os.PathLike[str]) -> list[str]:
    """Return the distinct hosts, in order; none if the file cannot be read."""
    try:
        text = decode_text(read_whole(path))
    except OSError:
        return []
    if "\0" in text:
        raise EzpzError(f"the host file {path} is not text", "write one host a line, as UTF-8")
    words = dict.fromkeys(_FIRST_WORD.findall(text.replace("\ufeff", " ")))
    names = (name for word in words for name in _expand(_without_count(word)))
    return list(dict.fromkeys(itertools.islice(names, MAX_HOSTS)))


def _without_count(word: str) -> str:
    """Strip `:COUNT` from a host. An IPv6 address takes one only when it is in brackets."""
    if address := _ADDRESS_IN_BRACKETS.match(word):
        return address[1]
    return word if word.count(":") > 1 else word.partition(":")[0]


def _expand(name: str) -> Iterator[str]:
    head, *rest = _RANGES.split(name, maxsplit=1)
    if not rest:
        yield name
        return
    for span in rest[0].split(","):
        first, _, last = span.partition("-")
        for number in range(int(first), int(last or first) + 1):
            yield from _expand(f"{head}{number:0{len(first)}}{rest[1]}")
