"""Which of the program's lists and dictionaries grows. The agent asks once a rank's memory does.

It looks at the variables of the user's own frames, and one level into them. It calls only the
built-in types' own methods, so none of the program's code runs, and it keeps no object alive.
"""

from __future__ import annotations

import sys
from itertools import islice
from time import monotonic

from . import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from types import CodeType, FrameType
    from typing import Any

    # A container with its name, and with the functions, classes and code that may add to it.
    Variable = tuple[str, Any, list[Any]]

# The latest items stand for all new ones. A larger dictionary is data, and is not looked into.
ITEMS_WEIGHED, MOST_ENTRIES = 8, 1000
_ADDING = {"append", "appendleft", "extend", "insert", "setdefault", "update"}
_ADDING |= {"STORE_SUBSCR", "INPLACE_ADD", "+="}
_READS_LOCALS = {"locals", "vars", "exec", "eval"}
_FUNCTION = type(lambda: None)


class Containers:
    def __init__(self) -> None:
        self._first_seen: dict[int, tuple[int, float]] = {}  # by id: its length, and when

    def growing(self, frame: FrameType | None) -> list[dict[str, object]]:
        """The one that has gained the most bytes a second since it was first seen.

        Then one that gains tensors with their autograd graphs, which cannot be weighed.
        """
        variables, now = list(_variables(frame)), monotonic()
        seen, paces, with_graphs = {}, {}, []
        for key, container in {id(each): each for _, each, _ in variables}.items():
            length = _kind(container).__len__(container)
            before, since = seen[key] = self._first_seen.get(key, (length, now))
            if (added := length - before) > 0:
                paces[key] = _mean_bytes(container, added) * added / (now - since)
                with_graphs += [key] if all(map(_has_graph, _latest(container, added))) else []
        self._first_seen = seen
        fastest = sorted(paces, key=paces.__getitem__)[-1:]
        return [
            {**_named(key, variables), "pace": paces[key], "graphs": key in with_graphs}
            for key in (*fastest, *with_graphs[:1])
        ]


def _named(key: int, variables: list[Variable]) -> dict[str, object]:
    """A container may go by several names. The one that is added to tells more."""
    names = [(name, _adding_places(name, by)) for name, each, by in variables if id(each) == key]
    name, places = max(names, key=lambda pair: bool(pair[1]))
    return {"name": name, "places": places}


def _variables(frame: FrameType | None) -> Iterator[Variable]:
    callers = list(frames.outwards(frame))
    own = [each for each in callers if not frames.is_installed(each.f_code.co_filename)]
    modules = [vars(module) for module in list(sys.modules.values()) if _is_own(module)]
    for module in {id(each): each for each in (*modules, *(f.f_globals for f in own))}.values():
        running = [each.f_code for each in own if each.f_globals is module]
        yield from _containers_among(list(module.items()), [*running, *module.values()])
    # Tracers and profilers take a `frame`, and Python writes its variables back when they return.
    if not any(each.f_trace or "frame" in each.f_code.co_varnames[:2] for each in callers):
        for caller in own:
            yield from _containers_among(_local_variables(caller), [caller.f_code])


def _is_own(module: object) -> bool:
    file = vars(module).get("__file__") if type(module) is type(sys) else None
    return type(file) is str and not frames.is_installed(file)


def _local_variables(frame: FrameType) -> list[tuple[str, Any]]:
    """Before Python 3.13, `f_locals` fills a dictionary that the frame keeps.

    That must not change one that the program has from `locals()`, nor keep its tensors alive.
    """
    is_function = frame.f_code.co_flags & 1
    if not is_function or _READS_LOCALS.intersection(frame.f_code.co_names):
        return []
    variables = frame.f_locals
    items = list(variables.items())
    if sys.version_info < (3, 13) and sys.getrefcount(variables) <= 3:  # nobody else has it
        variables.clear()
    return items


def _containers_among(variables: list[tuple[str, Any]], adders: list[Any]) -> Iterator[Variable]:
    for name, value in variables:
        if _kind(value):
            yield name, value, adders
        if _kind(value) is dict and dict.__len__(value) <= MOST_ENTRIES:
            for inner in filter(_kind, list(dict.values(value))):
                yield f"{name}[...]", inner, adders  # a key may be a secret
        for attribute, inner in _attributes(value):
            if _kind(inner):
                yield f"{name}.{attribute}", inner, [*adders, *type(value).__mro__]


def _attributes(value: object) -> list[tuple[str, Any]]:
    """Of an instance of one of the user's own classes."""
    if not _is_own(sys.modules.get(vars(type(value)).get("__module__", ""))):
        return []
    try:
        return list(object.__getattribute__(value, "__dict__").items())
    except AttributeError:  # it has slots
        return []


def _kind(value: object) -> Any:
    """`list`, `dict` or `deque`, also for their subclasses; else None."""
    kinds = (list, dict, getattr(sys.modules.get("_collections"), "deque", list))
    return next((kind for kind in kinds if issubclass(type(value), kind)), None)


def _latest(container: Any, count: int) -> list[Any]:
    kind = _kind(container)
    if kind is dict:
        backwards = reversed(dict.values(container))
    else:
        backwards = kind.__reversed__(container) if kind else reversed(container)
    return list(islice(backwards, min(count, ITEMS_WEIGHED)))


def _mean_bytes(container: Any, count: int, depth: int = 2) -> float:
    """Of its last `count` items. One object that was added many times counts once."""
    latest = _latest(container, count)
    distinct = {id(item): item for item in latest}
    return sum(_bytes(item, depth) for item in distinct.values()) / max(len(latest), 1)


def _is_tensor(item: Any) -> bool:
    return type(item) is getattr(sys.modules.get("torch"), "Tensor", None)


def _has_graph(item: Any) -> bool:
    return _is_tensor(item) and not item.is_leaf


def _bytes(item: Any, depth: int) -> float:
    """In the host's memory."""
    if _is_tensor(item):
        return item.nbytes if item.is_cpu and not item.is_sparse else 0
    if type(item) is getattr(sys.modules.get("numpy"), "ndarray", None):
        return float(item.nbytes)
    if type(item) in (bytes, bytearray, str, float, int):
        return sys.getsizeof(item)
    if type(item) in (list, tuple, dict) and depth:
        return len(item) * _mean_bytes(item, len(item), depth - 1)
    return 0


def _adding_places(path: str, adders: list[Any]) -> list[frames.Place]:
    """The lines that name the container, and then add to something."""
    name = path.partition("[")[0].rpartition(".")[2]
    places = set()
    for code in set(_code_in(adders)):
        if name not in (*code.co_names, *code.co_varnames, *code.co_cellvars, *code.co_freevars):
            continue
        for line, instructions in frames.lines_of(code).items():
            words = [word for each in instructions for word in each]
            if name in words and _ADDING.intersection(words[words.index(name) :]):
                places.add((code.co_filename, line, code.co_name))
    return sorted(places)


def _code_in(values: Iterable[Any], depth: int = 1) -> Iterator[CodeType]:
    """The user's own, in these functions, classes and code objects."""
    for value in values:
        code = value.__code__ if type(value) is _FUNCTION else value
        if issubclass(type(value), type) and depth:
            yield from _code_in(list(vars(value).values()), depth - 1)
        elif type(code) is type(_code_in.__code__) and not frames.is_installed(code.co_filename):
            yield code
            yield from _code_in(code.co_consts)
