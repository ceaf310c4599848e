"""The flags of `ezpz_sync`, and which parts of a project they select."""

import argparse
import re
from typing import NoReturn

from ezpz.errors import EzpzError
from ezpz.installer.project import Project
from ezpz.installer.requirements import Requirement


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise EzpzError(f"ezpz_sync: {message}", "ezpz_sync --help lists its flags")


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = _Parser(allow_abbrev=False)
    for flag in ("--extra", "--group", "--keep"):
        parser.add_argument(flag, action="append", default=[])
    for flag in ("--all-extras", "--no-dev", "--no-build-isolation"):
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--torch", choices=("site", "project"))
    return parser.parse_args(arguments)


def selection(options: argparse.Namespace) -> list[str]:
    flags = [f"--extra={name}" for name in options.extra]
    flags += [f"--group={name}" for name in options.group]
    return [*flags, "--all-extras"] if options.all_extras else flags


def export_flags(project: Project, options: argparse.Namespace) -> list[str]:
    flags = selection(options) + (["--no-dev"] if options.no_dev else [])
    # uv refuses --all-packages beside --prune. A top folder that is no project means all anyway.
    members = project.members if "[project]" in project.pyproject else []
    return flags + [f"--package={name}" for name in members]


def required(project: Project, options: argparse.Namespace) -> list[Requirement]:
    extras = r"[\w.-]+" if options.all_extras else "|".join(map(re.escape, options.extra))
    groups = [*options.group, *([] if options.no_dev else ["dev"])]
    return project.required(extras, "|".join(map(re.escape, groups)))
