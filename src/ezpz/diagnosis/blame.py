"""The verdict on a rank's own failure, with the ranks that failed beside it."""

import re

from ezpz.common.text import after_start, count
from ezpz.diagnosis.evidence import Ending, Evidence
from ezpz.diagnosis.failure import is_plain_exit, signal_of
from ezpz.diagnosis.hang import innermost_frame
from ezpz.diagnosis.stack import user_place
from ezpz.diagnosis.verdict import Outcome, Verdict, the_rest
from ezpz.protocol.messages import Failed, Kind

MOST_OTHERS, MOST_FRAMES = 3, 6


def signature(failure: Failed) -> str:
    """Return a key that is equal for ranks that fail alike, whatever numbers they print."""
    cause = failure.cause
    if not is_plain_exit(failure):
        cause = re.sub(r"0x[\da-f]+|\d+", "#", cause)
    return f"{cause} {user_place(failure.stack) or ''}"


def blame(first: Failed, own: list[Failed], evidence: Evidence, ending: Ending) -> Verdict:
    alike: dict[str, list[Failed]] = {signature(first): [first]}
    for failure in own:
        # What a rank does on our SIGTERM is no news, unless it was already failing the same way.
        key = signature(failure)
        if failure.rank != first.rank and (not failure.late or key in alike):
            alike.setdefault(key, []).append(failure)
    named = sum(map(len, alike.values()))
    details = place_lines(first, evidence, ending)
    same = [failure.rank for failure in alike.pop(signature(first))]
    is_hardware = first.kind is Kind.HARDWARE
    everywhere = len(same) == evidence.world_size > 1 and not is_hardware
    if everywhere:
        fault = "the fault is the program's, not a node's"
        details.append(("same", f"all {len(same):,} ranks failed this way, so {fault}"))
    elif same[1:]:
        details.append(("same", evidence.name(same[1:])))
    others = list(alike.values())
    for group in others[:MOST_OTHERS]:
        ranks = evidence.name(failure.rank for failure in group)
        details.append(("also", f"{ranks}: {group[0].cause}"))
    if rest := others[MOST_OTHERS:]:
        ranks = count(sum(map(len, rest)), "rank")
        details.append(("also", f"{ranks} failed in {count(len(rest), 'other way')}"))
    return Verdict(
        kind=Outcome.PORT if first.kind is Kind.PORT else Outcome.ERROR,
        status=first.status,
        cause=first.cause,
        rank=first.rank,
        host=evidence.host_of(first.rank),
        certain=not everywhere and len(evidence.hosts_of(same)) == 1,
        signature="" if is_hardware else signature(first),
        details=(*details, *the_rest(evidence, named)),
    )


def place_lines(failure: Failed, evidence: Evidence, ending: Ending) -> list[tuple[str, str]]:
    place = user_place(failure.stack)
    when = after_start(evidence.seconds.get((Failed, failure.rank), ending.seconds))
    lines = [("at", f"{evidence.show(place)}, {when}") if place else ("when", when)]
    if signal_of(failure.status) and len(failure.stack) > 1:  # a crash has no traceback above
        frames = map(evidence.show, failure.stack[-MOST_FRAMES:])
        lines += zip(["stack", *[""] * MOST_FRAMES], frames, strict=False)
    else:
        lines += innermost_frame(failure.stack, evidence)
    return [*lines, *failure.details]
