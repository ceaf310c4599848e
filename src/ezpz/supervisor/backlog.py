"""The output that waits to be read for metrics. It is bounded, and no rank ever waits for it."""

import re
from collections import deque
from collections.abc import Iterator

LONGEST_CARRIED = 10_000
_WHOLE_BAR = re.compile(r"\](?:\s|\x1b\[[\d;]*[A-Za-z])*$")


class Backlog:
    """The output thread adds, and the reading thread takes. When it is full, the oldest goes."""

    def __init__(self, most_bytes: int) -> None:
        self._most = most_bytes
        self._pieces: deque[tuple[int, int, int, bytes]] = deque()  # each with where it begins
        self._added = self._taken = 0
        self._unfinished: dict[tuple[int, int], str] = {}  # by rank and stream
        self.has_skipped = False

    def __bool__(self) -> bool:
        return bool(self._pieces)

    def add(self, rank: int, stream: int, text: bytes) -> None:
        self._pieces.append((self._added, rank, stream, text))
        self._added += len(text)
        self.keep_latest(self._most)

    def keep_latest(self, most_bytes: int) -> None:
        try:
            while self._pieces[1][0] < self._added - most_bytes:
                self._pieces.popleft()
        except IndexError:
            pass

    def take(self) -> tuple[int, list[str]]:
        """Return the oldest piece's rank, and its whole lines."""
        try:
            start, rank, stream, piece = self._pieces.popleft()
        except IndexError:
            return 0, []
        text = self._unfinished.pop((rank, stream), "") + piece.decode(errors="replace")
        *lines, rest = text.replace("\r", "\n").split("\n")
        if start != self._taken:  # so the first line may lack its beginning
            self._unfinished.clear()
            self.has_skipped, lines = True, lines[1:] or lines * (len(piece) == len(text))
        self._taken = start + len(piece)
        if _WHOLE_BAR.search(rest[-100:]):
            lines.append(rest)
        elif 0 < len(rest) < LONGEST_CARRIED:
            self._unfinished[rank, stream] = rest
        return rank, lines

    def unfinished(self) -> Iterator[tuple[int, str]]:
        return ((rank, line) for (rank, _), line in self._unfinished.items())
