"""`--label`: the rank in front of each line of its output."""

import re

_LINE_START = re.compile(rb"([\n\r])(?=[^\n\r])")


def label_lines(rank: int, text: bytes, continues_a_line: bool) -> bytes:
    """Label each line, also after a carriage return, so that a progress bar keeps its label."""
    label = b"[%d] " % rank
    first = b"" if continues_a_line or text.startswith(b"\r") else label
    return first + _LINE_START.sub(rb"\1" + label, text)
