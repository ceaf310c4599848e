"""Tables that fit the terminal."""

import shutil
import sys
from collections.abc import Collection, Sequence

from ezpz.common.text import columns

NARROWEST_FOLDED = 14


def fitted(rows: Sequence[Sequence[str]], to_the_right: Collection[int], whole: int) -> list[str]:
    """Line up the rows. On a terminal that is too narrow, fold all but the first `whole` columns.

    Anything else gets one line for each row, which is what grep needs.
    """
    lines, width = columns(rows, to_the_right), shutil.get_terminal_size().columns - 1
    if not sys.stdout.isatty() or max(map(len, lines)) <= width:
        return lines
    from rich.console import Console  # here, as it is slow to import
    from rich.table import Column, Table
    from rich.text import Text

    fixed = len(columns([row[:whole] for row in rows], to_the_right)[0]) + 2
    keeps_whole = fixed + NARROWEST_FOLDED * len(rows[0][whole:]) <= width
    table = Table(
        *(
            Column(
                justify="right" if at in to_the_right else "left",
                no_wrap=at < whole and (keeps_whole or at > 0),
                overflow="fold",
            )
            for at in range(len(rows[0]))
        ),
        box=None,
        pad_edge=False,
        show_header=False,
    )
    for row in rows:
        table.add_row(*map(Text, row))
    drawn = Console(width=width).render_lines(table, pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in drawn]
