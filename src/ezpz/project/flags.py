"""The flags of `ezpz_sync`."""

import argparse
from typing import NoReturn

from ezpz.errors import EzpzError


class _SyncParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise EzpzError(f"ezpz_sync: {message}", "ezpz_sync --help lists its flags")


def parse_flags(arguments: tuple[str, ...]) -> argparse.Namespace:
    parser = _SyncParser(allow_abbrev=False)
    for flag in ("--extra", "--group", "--keep"):
        parser.add_argument(flag, action="append", default=[])
    for flag in ("--all-extras", "--no-build-isolation"):
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--no-dev", dest="dev", action="store_false")
    parser.add_argument("--torch", choices=("site", "project"))
    return parser.parse_args(arguments)
