"""Reading requirements, as far as choosing among them needs. uv does all the resolving.

The installer runs before anything is installed, and so cannot use `packaging`.
"""

import ast
import operator
import os
import platform
import re
import sys
from collections.abc import Iterator
from importlib import metadata
from typing import NamedTuple

from ezpz.installer.interpreter import normalise

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_SIGNS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_SIGNS |= {ast.Is: "~="}
_CLAUSE = re.compile(r"([<>=!~]=*)\s*([^\s,]+)")
_SPELLINGS = {"alpha": "a", "beta": "b", "c": "rc", "pre": "rc", "preview": "rc"}
_SPELLINGS |= {"r": "post", "rev": "post"}
_PARTS = re.compile(r"[\w.-]+\s*(?:\[.*?\])?\s*\(?(?P<versions>@\s*\S+|[^;)]*)")


class Requirement(NamedTuple):
    text: str
    name: str  # empty for a flag, a path or a URL
    versions: str  # ">=2.5,<3", or "@ URL"
    marker: str


def name_in(requirement: str) -> str:
    """The package that a requirement names; empty for a flag, a path or a URL."""
    found = re.match(r"([A-Za-z\d][\w.-]*)\s*(?:$|[\[<>=!~;@(])", requirement)
    is_file = found and found[1].endswith((".whl", ".tar.gz", ".zip"))
    return normalise(found[1]) if found and not is_file else ""


def parse(text: str) -> Requirement:
    body, _, marker = text.partition(" --")[0].partition(";")  # hashes follow the marker
    found = _PARTS.match(body) if name_in(body) else None
    return Requirement(text, name_in(body), found["versions"].strip() if found else "", marker)


def in_file(text: str) -> Iterator[Requirement]:
    for line in text.replace("\\\n", " ").splitlines():
        if line := re.sub(r"(^|\s)#.*", "", line).strip():
            yield parse(line)


def of_package(dist: metadata.Distribution, python: str) -> list[Requirement]:
    return [need for need in map(parse, dist.requires or []) if applies(need.marker, python)]


def allows(versions: str, version: str) -> bool:
    """Is `version` among `versions`? Only the numbers count: 2.5.0a0+site is 2.5.0."""
    if versions.startswith("@"):
        return False
    return all(_compare(version, sign, bound) for sign, bound in _CLAUSE.findall(versions))


def rules_out(versions: str, version: str) -> bool:
    """Is it certain that `version` is not among `versions`? A build such as 1.0+site is 1.0."""
    for sign, bound in _CLAUSE.findall(versions):
        suffixes = _suffix(version), _suffix(bound)
        if sign == "==" and not bound.endswith("*"):
            wrong_build = "+" in bound and _build(bound) != _build(version)
            if wrong_build or suffixes[0] != suffixes[1] or not _compare(version, sign, bound):
                return True
        elif not any(suffixes) and not _compare(version, sign, bound):
            return True
    return False


def _suffix(version: str) -> list[tuple[str, int]]:
    """What follows the numbers, in one spelling: both 1.0-beta.2 and 1.0b2 give [("b", 2)]."""
    public = re.sub(r"(?<=\d)-(?=\d)", "post", version.partition("+")[0].lower())
    parts = re.findall(r"([a-z]+)[._-]?(\d*)", public.removeprefix("v"))
    return [(_SPELLINGS.get(word, word), int(number or 0)) for word, number in parts]


def _build(version: str) -> str:
    return normalise(version.partition("+")[2])


def _numbers(version: str) -> list[int]:
    found = re.match(r"v?(\d+(\.\d+)*)", version)
    return [int(part) for part in found[1].split(".")] if found else []


def _compare(version: str, sign: str, bound: str) -> bool:
    have, want = ((_numbers(text) + [0] * 8)[:8] for text in (version, bound))
    given = len(_numbers(bound))
    if sign in _ORDERS:
        return bool(_ORDERS[sign](have, want))
    if sign == "~=":
        return have >= want and have[: given - 1] == want[: given - 1]
    same = have[:given] == want[:given] if bound.endswith("*") else have == want
    return same != (sign == "!=")


def applies(marker: str, python: str) -> bool:
    """Does a marker hold on this host, for this version of Python and with no extra?"""
    values = {
        "python_full_version": python,
        "python_version": python.rpartition(".")[0],
        "implementation_version": python,
        "implementation_name": sys.implementation.name,
        "platform_python_implementation": platform.python_implementation(),
        "platform_machine": platform.machine(),
        "platform_release": platform.release(),
        "platform_system": platform.system(),
        "sys_platform": sys.platform,
        "os_name": os.name,
    }
    text = marker.strip().replace("===", "==").replace("~=", " is ")  # Python lacks these two
    try:
        return _holds(ast.parse(text or "True", mode="eval").body, values)
    except SyntaxError:
        return True


def _holds(node: ast.expr, values: dict[str, str]) -> bool:
    if isinstance(node, ast.BoolOp):
        combine = all if isinstance(node.op, ast.And) else any
        return combine(_holds(part, values) for part in node.values)
    if not isinstance(node, ast.Compare):
        return True
    left, right = (
        values.get(side.id, "") if isinstance(side, ast.Name) else str(ast.literal_eval(side))
        for side in (node.left, node.comparators[0])
    )
    sign = _SIGNS.get(type(node.ops[0]))
    if sign is None:
        return (left in right) == isinstance(node.ops[0], ast.In)
    if _numbers(left) and _numbers(right):
        return _compare(left, sign, right)
    return (
        bool(_ORDERS[sign](left, right)) if sign in _ORDERS else (left == right) == (sign == "==")
    )
