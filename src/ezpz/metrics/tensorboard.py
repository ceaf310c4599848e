"""The scalars in TensorBoard's event files: records with a length, each a protocol buffer."""

import struct
from collections.abc import Iterator

HEADER, FOOTER = 12, 4  # the length and its checksum; the data's checksum
# The fields' numbers, in an Event, a Summary, its Value, and that one's TensorProto.
_STEP, _SUMMARY, _VALUE, _TAG, _SIMPLE, _TENSOR, _DTYPE = 2, 5, 1, 1, 2, 8, 1
_CONTENTS = (4, 5, 6)  # raw bytes, floats, doubles
_FLOATS: dict[object, str] = {1: "<f", 2: "<d"}  # by dtype


def record_size(header: bytes) -> int:
    return HEADER + int.from_bytes(header[:8], "little") + FOOTER


def scalars(event: bytes) -> Iterator[tuple[int, str, float]]:
    """Yield each step, tag and value. Raises ValueError or IndexError for a damaged event."""
    fields = dict(_fields(event))
    step = fields.get(_STEP, 0)
    if not isinstance(step, int) or step >> 63:  # that is a negative one
        return
    for number, raw in _fields(fields.get(_SUMMARY)):
        value = dict(_fields(raw if number == _VALUE else None))
        tensor = dict(_fields(value.get(_TENSOR)))
        form, data = "<f", value.get(_SIMPLE)
        if tensor:
            form = _FLOATS.get(tensor.get(_DTYPE), "")
            data = next(filter(None, map(tensor.get, _CONTENTS)), None)
        tag = value.get(_TAG)
        if (
            isinstance(data, bytes)
            and isinstance(tag, bytes)
            and len(data) == struct.calcsize(form) > 0
        ):
            yield step, tag.decode(errors="replace"), struct.unpack(form, data)[0]


def _fields(message: object) -> Iterator[tuple[int, int | bytes]]:
    at = 0
    while isinstance(message, bytes) and at < len(message):
        key, at = _varint(message, at)
        if (kind := key & 7) == 0:
            number, at = _varint(message, at)
            yield key >> 3, number
            continue
        size, at = _varint(message, at) if kind == 2 else (8 if kind == 1 else 4, at)
        yield key >> 3, message[at : at + size]
        at += size


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        number, at = number | (data[at] & 127) << shift, at + 1
        if data[at - 1] < 128:
            return number, at
    raise ValueError("a number that does not end")
