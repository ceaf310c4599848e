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
_PARTS = re.compile(r"[\w.-]+\s*(?:\[.*?\])?\s*\(?(?P<versions>@\s*\S+|[^;)]*)")


class Requirement(NamedTuple):
    text: str
    name: str  # empty for a flag, a path or a URL
    versions: str  # ">=2.5,<3", or "@ URL"
    marker: str


def name_in(requirement: str) -> str:
    """The package that a requirement names; empty for a flag, a path or a URL."""
    found = re.match(r"([A-Za-z\d][\w.-]*)\s*(?:$|[\[<>=!~;@(])", requirement)
    return normalise(found[1]) if found else ""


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
    clauses = re.findall(r"([<>=!~]=*)\s*([^\s,]+)", versions)
    return all(_compare(version, sign, bound) for sign, bound in clauses)


def _numbers(version: str) -> list[int]:
    found = re.match(r"\d+(\.\d+)*", version)
    return [int(part) for part in found[0].split(".")] if found else []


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
    try:
        return _holds(ast.parse(marker.strip() or "True", mode="eval").body, values)
    except SyntaxError:  # ~= and === are the only parts of a marker that Python lacks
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
