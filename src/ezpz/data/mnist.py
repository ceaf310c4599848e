"""MNIST's four files: finding, downloading and decoding them."""

import gzip
import hashlib
import http.client
import math
import shlex
import struct
import threading
import urllib.request
import zlib
from concurrent import futures
from pathlib import Path
from typing import Any

import numpy as np

from ezpz.common.files import write_atomically
from ezpz.errors import EzpzError

MIRRORS = (
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
)
MD5 = {
    "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
}
SECONDS_TO_ANSWER = 4
SECONDS_OF_SILENCE = 30
LARGEST_DOWNLOAD = 2**24


def read_arrays(folder: Path, download: bool) -> list[np.ndarray[Any, Any]]:
    """Return the training images and labels, then the test images and labels."""
    arrays = [_decode(_find(folder, name) or _fetch(folder, name, download)) for name in MD5]
    if any(len(arrays[index]) != len(arrays[index + 1]) for index in (0, 2)):
        raise EzpzError(f"the images and labels in {folder} differ in number", "remove the files")
    return arrays


def _find(folder: Path, name: str) -> Path | None:
    """Find a file, gzipped or not, in the folder itself or where torchvision puts it."""
    places = (folder, folder / "MNIST" / "raw")
    paths = (place / file for place in places for file in (name, name.removesuffix(".gz")))
    return next((path for path in paths if path.is_file()), None)


def _decode(path: Path) -> np.ndarray[Any, Any]:
    dimensions = 3 if "images" in path.name else 1
    try:
        content = path.read_bytes()
        if content.startswith(b"\x1f\x8b"):  # browsers may unpack a file and keep its name
            content = gzip.decompress(content)
        magic, *shape = struct.unpack_from(f">{1 + dimensions}I", content)
        values = np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions)
        if magic != 0x800 + dimensions or values.size != math.prod(shape):
            raise ValueError("its header does not match its contents")
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise EzpzError(f"cannot read {path}: {error}", "remove it, and fetch it again") from None
    return values.reshape(shape).copy()


def _fetch(folder: Path, name: str, download: bool) -> Path:
    failures = []
    for mirror in MIRRORS if download else ():
        try:
            with _open(mirror + name) as response:
                content = response.read(LARGEST_DOWNLOAD)
            if hashlib.md5(content, usedforsecurity=False).hexdigest() != MD5[name]:
                raise OSError("wrong checksum")
        except (OSError, http.client.HTTPException) as error:
            failures.append(str(getattr(error, "reason", error)))
            continue
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name, content, mode=0o666)
        return folder / name
    why = "; ".join(dict.fromkeys(failures)) or "turned off"
    where, urls = shlex.quote(str(folder)), shlex.quote(f"{MIRRORS[0]}{{{','.join(MD5)}}}")
    raise EzpzError(
        f"{folder / name} is missing (download: {why})",
        "on a node with a network, such as a login node, run\n"
        f"    mkdir -p {where} && cd {where} && curl -fLO {urls}",
    )


def _open(url: str) -> Any:
    """Call `urlopen` with a deadline. Its timeout omits the look-up, and restarts by address."""
    answer: futures.Future[Any] = futures.Future()

    def ask() -> None:
        try:
            answer.set_result(urllib.request.urlopen(url, timeout=SECONDS_OF_SILENCE))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()  # an executor's would hold up the exit
    if not futures.wait([answer], SECONDS_TO_ANSWER).done:
        raise TimeoutError(f"no answer in {SECONDS_TO_ANSWER} s")
    return answer.result()
