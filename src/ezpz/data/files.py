"""The texts in a local text, CSV or JSON file, exactly as they were written.

The readers of `datasets` guess types, so "NA" goes missing, "007" becomes 7 and a date in JSON
becomes a timestamp; they also keep byte-order marks and take every CSV to have commas.
"""

import csv
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from ezpz.common.files import encoding_of

TABLES = (".csv", ".tsv")
RECORDS = (".json", ".jsonl", ".ndjson")
DELIMITERS = (",", "\t", ";", "|")
HEADER_SEARCH_LINES = 20
# In characters: the most that is held as one line, cell or JSON document; and read at once.
LONGEST, PIECE = 1_000_000_000, 1 << 20
# Undecodable bytes are read as surrogates; NULs mean UTF-16 without its mark, or a binary file.
NOT_TEXT = re.compile("[\0\ud800-\udfff]")


def read_texts(path: Path, column: str | None, keep_linebreaks: bool = False) -> Iterator[str]:
    """Yield a text for each row, from `column` or else from the one called "text"."""
    suffix = format_suffix(path)
    try:
        if suffix in TABLES:
            yield from _table_texts(_lines(path), column, "\t" if suffix == ".tsv" else ",")
        elif suffix in RECORDS:
            yield from _record_texts(_lines(path), column)
        else:
            choose_column(["text"], column)
            yield from (line if keep_linebreaks else line.rstrip("\n") for line in _lines(path))
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path}: {error}") from None


def format_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def choose_column(names: Sequence[str], column: str | None) -> str:
    if name := _find_column(names, column):
        return name
    raise ValueError(
        f"no column {column or 'text'!r}; the columns are {list(names)!r:.300}; "
        "name the one that holds the text with text_column"
    )


def _find_column(names: Sequence[str], column: str | None) -> str | None:
    wanted = column or "text"
    alike = [name for name in names if name == wanted] or [
        name for name in names if name.strip().lower() == wanted.lower()
    ]
    if len(alike) > 1:
        raise ValueError(f"{len(alike)} columns are called {wanted!r}; rename all but one")
    return alike[0] if alike else None


def _lines(path: Path) -> Iterator[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rb") as file:
        encoding = encoding_of(file.read(4))
    with opener(path, "rt", encoding=encoding, errors="surrogateescape") as file:
        for number in itertools.count(1):
            if not (line := _next_line(file, number)):
                return
            yield line.removeprefix("\ufeff")  # on any line, since `cat` joins such files


def _next_line(file: TextIO, number: int) -> str:
    """Read it in pieces, so that a binary file is refused at its first."""
    pieces: list[str] = []
    while piece := file.readline(PIECE):
        if NOT_TEXT.search(piece):
            raise ValueError(
                f"line {number} has a NUL, or bytes that are not UTF-8; save the file as "
                "UTF-8 text, or convert it: iconv -f ITS_ENCODING -t UTF-8"
            )
        if len(pieces) * PIECE + len(piece) > LONGEST:
            raise ValueError(f"line {number} is past {LONGEST:,} characters; write one text a line")
        pieces.append(piece)
        if piece[-1] == "\n":
            break
    return "".join(pieces)


def _table_texts(lines: Iterator[str], column: str | None, usual: str) -> Iterator[str]:
    csv.field_size_limit(LONGEST)  # a cell may hold a book
    head = list(itertools.islice(lines, HEADER_SEARCH_LINES))
    skipped, delimiter = _find_header(head, column, usual)
    # "a, b" is typed by hand, and its quotes only count once the space is skipped.
    spaced = any(f"{delimiter} " in line for line in head[skipped : skipped + 1])
    body = itertools.chain(head[skipped:], lines)
    rows = csv.reader(body, delimiter=delimiter, skipinitialspace=spaced, strict=True)
    try:
        header = next(rows, [])
        while header and not header[-1].strip():
            header.pop()
        index = header.index(choose_column(header, column))
        for row in rows:
            if row[: len(header)] == header or not "".join(row).strip():
                continue
            if len(row) < len(header) or "".join(row[len(header) :]).strip():
                raise csv.Error(f"{len(row)} cells, but the header has {len(header)}")
            if delimiter == "\t" and any("\n" in cell and "\t" in cell for cell in row):
                raise csv.Error("a quote that opens a cell takes in the next row")
            yield row[index]
    except csv.Error as error:
        raise ValueError(
            f"line {skipped + rows.line_num}: {error}; put a text that holds {delimiter!r} "
            "or quotes between double quotes, and double the quotes in it"
        ) from None


def _find_header(head: list[str], column: str | None, usual: str) -> tuple[int, str]:
    """Return how many lines, such as a title or `sep=;`, precede the header; and its delimiter."""
    filled = [(number, line) for number, line in enumerate(head) if line.strip()]
    for delimiter in (usual, *DELIMITERS):
        widest = 0
        for number, line in filled:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            width = sum(bool(cell.strip()) for cell in cells)
            # Below a line as wide as itself, a cell that says "text" is only data.
            if width > widest and _find_column(cells, column):
                return number, delimiter
            widest = max(widest, width)
    number, line = filled[0] if filled else (0, "")
    return number, max((usual, *DELIMITERS), key=line.count)


def _record_texts(lines: Iterator[str], column: str | None) -> Iterator[str]:
    for number, record in enumerate(_records(lines), 1):
        try:
            if isinstance(record, str):
                record = {"text": record}
            if not isinstance(record, dict):
                raise ValueError(f"{record!r:.60} is not an object")
            column = choose_column(list(record), column)
            text = "" if record[column] is None else record[column]
            if not isinstance(text, str):
                raise ValueError(f"{column!r} is {text!r:.60}, which is not text")
            text.encode()  # "\ud83d" alone is valid JSON, but no tokenizer takes it
        except ValueError as error:
            raise ValueError(f"record {number}: {error}") from None
        yield text


def _records(lines: Iterator[str]) -> Iterator[Any]:
    """Yield JSON Lines, one at a time; or, if the first is no whole value, one document."""
    is_first = True
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            value = json.loads(line, strict=False)
        except json.JSONDecodeError as error:
            if not is_first:
                raise ValueError(f"line {number} is not JSON: {error.msg}") from None
            value = _document(itertools.chain("\n" * (number - 1), [line], lines))
        is_first = False
        yield from value if isinstance(value, list) else [value]


def _document(lines: Iterable[str]) -> Any:
    text = io.StringIO()
    for line in lines:
        text.write(line)
        if text.tell() > LONGEST:
            raise ValueError(f"the array is past {LONGEST:,} characters; write one object a line")
    try:
        return json.loads(text.getvalue(), strict=False)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"line {error.lineno} is not JSON: {error.msg}; write one object a line, or one array"
        ) from None
