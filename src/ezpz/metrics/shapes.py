"""Which numbers of a printed line are metrics, judged by the text between them.

A program's lines have few shapes, so each shape is worked out once.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ezpz.metrics import names
from ezpz.metrics.names import EVALUATION, TRAINING

# The digits of a name, as in `top1`, `top-1` or `acc@5`, are no number.
NUMBER = re.compile(
    r"(?=[-+.\dnNiI])(?<![\w.@])(?<![A-Za-z]-)([-+]?(?:"
    r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
    r"|(?:nan|NaN|NAN|inf|Inf|Infinity)(?!\w)))",
    re.ASCII,
)
MAY_MATTER = re.compile(rf"step|it|ep|update|{names.MENTIONS_A_RESULT}")

_WORD = r"[a-z_][\w/@.-]*"
_LABEL = re.compile(
    rf"(?<![\w/@.~\\-])(?P<words>{_WORD}(?: {_WORD})*)(?: ?\([\w/%]*\))?['\"]?"
    r"(?P<joint>\s*[:=]\s*|\s+)(?P<wrapper>(?:(?:tensor|array|np\.\w+)\(|[\['\"#])*)\s*$"
)
_UNIT = r"[mnuµ]?s|secs?|min|h|[kmgt]i?b?|b|m?ev|db|x|it/s|s/it"
# What may follow a value. Anything else makes it part of a path, a date, a version or a fraction.
_END = re.compile(rf"(?:(?P<unit>{_UNIT})|[%.])?(?:[\s,;|(){{}}\[\]'\"±]|\+/?-|$)")
_SPACED_UNIT = re.compile(rf" (?P<unit>{_UNIT})(?![\w/=:-])")
# A name does not reach back beyond one of these.
_NO_PART_OF_A_NAME = re.compile(
    r"info|debug|warning|warn|error|a|an|the|and|is|was|are|has|have|had|took|to|from|in|at|of|on"
    r"|for|with|by|than|after|before|since|until|every|reached|done|finished|completed?|ended"
    r"|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun|am|pm|utc"
    rf"|{_UNIT}|.*\d\d.*|.*\.py"
)
# After one of these, a step or an epoch is a setting or a measurement.
_SETS_A_COUNTER = re.compile(
    r"max|min|num|total|warmup|every|per|last|start|first|best|until|accumulation|decay|lr|time"
    r"|save|log|logging|print|checkpoint|since|of"
)
# A line that begins so shows settings, or what another start had reached.
_NO_NEWS = re.compile(
    r"\b(?:namespace|\w*(?:args|arguments|config|configuration|hparams|hyperparameters|settings"
    r"|options))['\"]? ?[:=({]|\b(?:overrid|loaded|loading|resum|restor|saved|saving|python)"
)
_PHASE = rf"(?<![\w/.-])({TRAINING}|{EVALUATION})(?![\w/.-])"
_WHOLE_LINES_PHASE = re.compile(
    rf"(?:mode|split|phase|stage|set)['\"]? ?[:=] ?['\"]?{_PHASE}"
    rf"|(?:[(\[]|\bon (?:the )?){_PHASE}\D*$"
)
_QUALIFIES = re.compile(rf"{TRAINING}|{EVALUATION}|best|final|avg|mean")


class Field(NamedTuple):
    at: int  # among the line's numbers
    name: str


class Shape(NamedTuple):
    fields: list[Field]
    epoch: int | None = None  # where these are, among the numbers
    step: int | None = None
    rank: int | None = None
    is_evaluation: bool = False  # so its counters may be its own
    is_indented: bool = False
    kind: str = ""  # tells it from another line with the same names
    variant: str = ""


class _Label(NamedTuple):
    words: list[str]
    joint: str
    after: str  # the text up to the next number
    is_last: bool
    is_listed: bool


def shape_of(texts: Sequence[str], is_bar: bool = False) -> Shape | None:
    """`texts` are those before, between and after a line's numbers."""
    texts = [text.lower() for text in texts]
    labels = {at: each for at in range(len(texts) - 1) if (each := _label(texts, at))}
    counters = _counters(labels)
    first = min((*counters.values(), *(at for at in labels if _is_result(labels[at]))), default=-1)
    heading = "0".join(texts[: first + 1])
    if (first < 0 and not is_bar) or _NO_NEWS.search(heading):
        return None
    whole = _WHOLE_LINES_PHASE.search("0".join(texts))
    line_phase = (whole[1] or whole[2]) if whole else ""
    line_phase = line_phase or "".join(re.findall(_PHASE, heading)[-1:])
    # `Test: [3/10] loss 0.4` gives one batch's loss, and not the result.
    is_batchs = re.search(rf"(?:{EVALUATION})\W*0\s*/\s*0", heading)
    # `"loss": 0.4` on a line of its own is cut off from what says whose it is.
    if is_batchs or (not counters and re.match(r"\s+['\"]", texts[0])):
        return None
    variant = re.search(rf"\b(?:{names.VARIANT})['\"]? ?[:=] ?['\"]?({_WORD})", " ".join(texts))
    found = {
        at: (words, unit)
        for at, label in labels.items()
        if at not in counters.values()
        and (words := _own_words(label))
        and (unit := _unit(label)) is not None
    }
    # `job7 loss=0.3` has a prefix, and `policy loss=0.3 value loss=0.2` has two names.
    are_distinct = len({words[-1] for words, _ in found.values()}) == len(found)
    fields, phase = dict[str, Field](), line_phase
    for at, text in enumerate(texts[:-1]):
        phase = "".join(re.findall(_PHASE, text)[-1:]) or phase
        if at in found:
            words, unit = found[at]
            if labels[at].joint == "=" and are_distinct:
                words = [*filter(_QUALIFIES.fullmatch, words[:-1]), words[-1]]
            if not names.NO_METRIC.fullmatch(name := "_".join(words)):
                name = names.with_phase(f"{name}_{unit}" if unit else name, phase)
                fields.setdefault(name, Field(at, name))
    others = [w for w in re.findall(_WORD, texts[0]) if not _NO_PART_OF_A_NAME.fullmatch(w)]
    others = [word for word in others if word not in labels.get(0, ([],))[0]]
    return Shape(
        fields=list(fields.values()),
        epoch=counters.get("epoch"),
        step=counters.get("step", counters.get("batch") if "epoch" in counters else None),
        rank=next((at for at, label in labels.items() if label.words[-1] == "rank"), None),
        is_evaluation=bool(re.fullmatch(EVALUATION, line_phase)),
        is_indented=texts[0][:1].isspace(),
        kind="".join(others[-1:]) or next(iter(fields), ""),
        variant=variant[1] if variant else "",
    )


def _label(texts: list[str], at: int) -> _Label | None:
    # In `run=a loss 0.3`, the first pair is complete.
    found = _LABEL.search(re.sub(r"=[^\s=]*\w ", "=; ", texts[at][-120:]))
    is_glued = at and found and not found.start()  # to the number before, as in a file's name
    if not found or (is_glued and " " not in found["words"]):
        return None
    is_last = at == len(texts) - 2
    is_listed = "[" in found["wrapper"] and not re.match(r"\.?\s*]", texts[at + 1])
    return _Label(found["words"].split(), found["joint"].strip(), texts[at + 1], is_last, is_listed)


def _counters(labels: dict[int, _Label]) -> dict[str, int]:
    found: dict[str, int] = {}
    for at, label in labels.items():
        *before, word = label.words
        # `step 10: ...` and `step 10/100`, but no file's name.
        is_whole = _END.match(label.after) or re.match(r":|/\s*$", label.after)
        is_setting = (
            before and _SETS_A_COUNTER.fullmatch(before[-1]) and before[-2:] != ["end", "of"]
        )
        if "best" in label.words and not found:
            break  # `best loss 0.3 (epoch 2)` tells of an earlier epoch
        if re.fullmatch(TRAINING, word) and re.fullmatch(r" +\[ *", label.after):
            found.setdefault("epoch", at)  # `Train: 2 [ 4/6]`
        for kind, pattern in ("step", names.STEP), ("epoch", names.EPOCH), ("batch", names.BATCH):
            if pattern.fullmatch(word) and is_whole and not is_setting:
                found.setdefault(kind, at)
    return found


def _own_words(label: _Label) -> list[str]:
    """Return the words of the name, without the prefix or the prose before it."""
    words: list[str] = []
    for word in reversed(label.words[-5:]):
        is_own = not words and label.joint  # whatever stands right before `=` or `:`
        is_name = is_own or names.RESULT.fullmatch(word) or (word == "error" and not words)
        if not is_name and _NO_PART_OF_A_NAME.fullmatch(word):
            break
        words.insert(0, word)
    return (
        []
        if words and re.search(r"\.(\w{1,4})?$|/.*/.*/", words[-1]) and not _is_result(label)
        else words
    )


def _is_result(label: _Label) -> bool:
    is_named = names.RESULT.fullmatch(label.words[-1]) or names.PLAIN_RESULT.fullmatch(
        "_".join(label.words[-2:])
    )
    return bool(is_named) and _unit(label) is not None


def _unit(label: _Label) -> str | None:
    """Return the value's unit, if it has one; or None if the number is no value."""
    end = _END.match(label.after)
    is_fraction = not label.is_last and re.fullmatch(r"\s*[/.]\s*", label.after)
    if not end or is_fraction or label.is_listed:
        return None
    # It goes into the name, as `950ms` may be followed by `1.2s`.
    return (_SPACED_UNIT.match(label.after) or end)["unit"] or ""
