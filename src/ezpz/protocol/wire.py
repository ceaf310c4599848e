"""Bytes on a connection: records with a length in front, and the proof of the secret.

The handshake is three records. The supervisor sends nothing until the first is right.

    agent       its nonce, and a proof over it
    supervisor  its nonce, and a proof over both
    agent       a proof over both, and `Hello`
"""

import os
import struct
from _blake2 import blake2b  # hashlib would load OpenSSL, 4 MB in every agent

NONCE, PROOF = 16, 16
LONGEST_HANDSHAKE = 256
# Room for the longest line of output, with the read that completed it.
LONGEST_RECORD = 2 << 20
STDOUT, STDERR = 1, 2

_LENGTH = struct.Struct("!I")
_OUTPUT_HEADER = struct.Struct("!IB")


class ProtocolError(ValueError):
    """The other end is not one of ours, or its data is damaged."""


def frame(record: bytes) -> bytes:
    return _LENGTH.pack(len(record)) + record


HEARTBEAT = frame(b"")


def take_record(buffer: bytearray, longest: int) -> bytes | None:
    """Remove the first record from `buffer`, or return None if it is not complete yet."""
    if len(buffer) < _LENGTH.size:
        return None
    (length,) = _LENGTH.unpack_from(buffer)
    if length > longest:
        raise ProtocolError(f"a record of {length} bytes")
    end = _LENGTH.size + length
    if len(buffer) < end:
        return None
    record = bytes(buffer[_LENGTH.size : end])
    del buffer[:end]
    return record


def pack_output(rank: int, stream: int, text: bytes) -> bytes:
    return _OUTPUT_HEADER.pack(rank, stream) + text


def unpack_output(record: bytes) -> tuple[int, int, bytes]:
    rank, stream = _OUTPUT_HEADER.unpack_from(record)
    return rank, stream, record[_OUTPUT_HEADER.size :]


class Handshake:
    """One end's side of it. A wrong proof raises ProtocolError."""

    def __init__(self, secret: str) -> None:
        self._key = secret.encode()
        self._nonces = b""

    @property
    def has_begun(self) -> bool:
        return bool(self._nonces)

    def greeting(self) -> bytes:
        self._nonces = os.urandom(NONCE)
        return self._nonces + self._proof(b"greeting")

    def answer_greeting(self, greeting: bytes) -> bytes:
        self._nonces = greeting[:NONCE]
        self._check(b"greeting", greeting[NONCE:])
        nonce = os.urandom(NONCE)
        self._nonces += nonce
        return nonce + self._proof(b"supervisor")

    def answer_challenge(self, challenge: bytes, hello: bytes) -> bytes:
        self._nonces += challenge[:NONCE]
        self._check(b"supervisor", challenge[NONCE:])
        return self._proof(b"agent") + hello

    def read_hello(self, answer: bytes) -> bytes:
        self._check(b"agent", answer[:PROOF])
        return answer[PROOF:]

    def _proof(self, role: bytes) -> bytes:
        return blake2b(self._nonces, key=self._key, person=role, digest_size=PROOF).digest()

    def _check(self, role: bytes, proof: bytes) -> None:
        # Digests are compared, so that the time taken says nothing about the right proof.
        if blake2b(proof).digest() != blake2b(self._proof(role)).digest():
            raise ProtocolError("a wrong proof")
