"""Where ezpz keeps files, how it reads one whole, and how it writes one that others may read."""

import codecs
import contextlib
import os
from collections.abc import Iterator

from ezpz.errors import EzpzError

# Run folders, metrics folders and job scripts all go under this, in the current folder.
OUTPUTS = "outputs"
# In a metrics folder. History writes them, and `ezpz runs` reads them too.
METRICS_LOG, METRICS_INFO = "metrics.jsonl", "run_info.json"
MB = 1_000_000
# A socket's path holds 103 bytes on macOS and 107 on Linux, and multiprocessing adds 32 to TMPDIR.
LONGEST_TMPDIR = 70


def cache_folder() -> str:
    """Return ezpz's folder in the user's cache. It may not exist yet."""
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ezpz")


def read_whole(path: str | os.PathLike[str], most_mb: int = 64) -> bytes:
    """Return a file's content. A larger file was named by mistake, and is refused unread."""
    with open(path, "rb") as file:
        size, limit = os.fstat(file.fileno()).st_size, most_mb * MB
        # A pipe or a device tells no size.
        if size <= limit and len(content := file.read(-1 if size else limit + 1)) <= limit:
            return content
    raise EzpzError(
        f"{path} is past the limit of {most_mb:,} MB", "check that it is the right file"
    )


def read_text(path: str | os.PathLike[str], most: int = 8 << 20) -> str:
    """Return the first `most` bytes of a file as text; nothing if it is no readable plain file."""
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return decode_text(file.read(most))
    return ""


def decode_text(data: bytes) -> str:
    """Decode what any editor has saved, without its byte-order mark and with Unix line ends."""
    text = data.decode(encoding_of(data), "replace").removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def encoding_of(start: bytes) -> str:
    """Return the encoding that a byte-order mark names, and else UTF-8."""
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):  # one starts like UTF-16's
        return "utf-32"
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[str]:
    """Yield a temporary path, and rename it to `path` if the block succeeds."""
    # The name is random, since several hosts may write the same file at once.
    temporary = f"{os.fspath(path)}.{os.urandom(4).hex()}.new"
    try:
        yield temporary
        os.replace(temporary, path)
    finally:
        with contextlib.suppress(OSError):
            os.remove(temporary)


def write_atomically(path: str | os.PathLike[str], content: str | bytes, mode: int = 0o600) -> None:
    """Replace a file in one step. By default only its owner can read it."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with replacing(path) as temporary, open(os.open(temporary, flags, mode), "wb") as file:
        file.write(data)


def hide_from_git(folder: str | os.PathLike[str]) -> None:
    """Have git ignore a folder of ezpz's own, whose files may hold a secret."""
    with (
        contextlib.suppress(FileExistsError),
        open(os.path.join(folder, ".gitignore"), "x") as file,
    ):
        file.write("*\n")


def refuse_if_denied(path: str | os.PathLike[str]) -> None:
    """Fail if the user may not read `path`. Searches and `isfile` take that for its absence."""
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    except PermissionError:
        import pwd

        while not os.path.exists(path):  # the folder that is closed may lie above
            path = os.path.dirname(os.path.abspath(path))
        uid = os.stat(path).st_uid
        try:
            owner = pwd.getpwuid(uid).pw_name
        except KeyError:
            owner = f"user {uid}"
        raise EzpzError(
            f"permission denied: {path} belongs to {owner}",
            "ask its owner to let you read it (chmod -R g+rX), or to run this for you",
        ) from None
    except OSError:
        pass
