"""`ezpz machines`: the machine table, as the shell library reads it."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from ezpz.cluster.library import Answer, ask
from ezpz.common import messages
from ezpz.common.secrets import HIDDEN, is_secret_name, redact
from ezpz.common.text import columns

USER_TABLE = "~/.config/ezpz/machines.yaml"
BUILT_IN = "the built-in table"

commands = typer.Typer(help="List, show, check and draft entries of the machine table.")


class MachineEntry(NamedTuple):
    name: str
    reason: str  # why it is in force
    values: dict[str, str | list[str]]  # by dotted key
    origins: dict[str, str]  # file and line


def register(app: typer.Typer) -> None:
    app.add_typer(commands, name="machines")


@commands.callback(invoke_without_command=True)
def list_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_machines()


@commands.command("list")
def list_machines() -> None:
    """List the entries; * marks the one in force."""
    current = [entry.name for entry in read_entries(ask("machines", ""))]
    rows = [("", "NAME", "SCHEDULER", "GPUS", "FROM")]
    for name, _, values, origins in read_entries(ask("machines", "*")):
        gpus = f"{values.get('gpus_per_node', '')} {values.get('gpu_type', '')}".strip()
        tables = dict.fromkeys(origin.rpartition(", line")[0] for origin in origins.values())
        scheduler = str(values.get("scheduler", "-"))
        rows.append(
            ("*" if name in current else "", name, scheduler, gpus or "-", ", ".join(tables))
        )
    messages.show(*columns(rows))


@commands.command()
def show(
    name: Annotated[str, typer.Argument(help="an entry (default: the one in force)")] = "",
) -> None:
    """Print an entry as the tables add up to it, and why it matched."""
    answer = ask("machines", name)
    entries = read_entries(answer)
    if not entries:
        messages.show(f"# No entry matches {answer.text('host')}, and none is needed.")
        messages.show("# To have modules loaded for you, start one with: ezpz machines draft")
    for entry in entries:
        if not name:
            messages.show(f"# In force because {entry.reason}")
        for key, origin in entry.origins.items():
            if not origin.startswith(BUILT_IN):
                messages.show(f"# {key}: from {origin}")
        print(as_yaml(entry.name, entry.values), end="")


@commands.command()
def check(
    file: Annotated[
        Path | None, typer.Argument(help="a table (default: every one in force)")
    ] = None,
) -> None:
    """Read a table as the shell will, and name its first mistake."""
    answer = ask("machines", "*", str(file or ""))
    files = answer.text("files").splitlines()
    messages.show(f"no mistakes in {', '.join(files) or BUILT_IN}")
    for entry in read_entries(answer):
        if not any(key.startswith("match.") for key in entry.origins):
            messages.show(
                f"{entry.name} has no `match`, so only EZPZ_MACHINE={entry.name} selects it"
            )


@commands.command()
def draft(
    name: Annotated[str, typer.Argument(help="the entry's name (default: the cluster's)")] = "",
) -> None:
    """Print an entry for this shell's host and loaded modules."""
    answer = ask("draft")
    job = dict(export.split("=", 1) for export in answer["export"])
    host, cluster = answer.text("host"), answer.text("cluster")
    login = os.environ.get("PBS_O_HOST") or os.environ.get("SLURM_SUBMIT_HOST") or host
    scheduler = job["EZPZ_JOB_SCHEDULER"]
    values: dict[str, str | list[str]] = {
        # Any one match is enough, and another cluster may have a `login` too.
        "match.hosts": [] if cluster else list(dict.fromkeys(map(host_pattern, (login, host)))),
        "match.env.SLURM_CLUSTER_NAME": cluster,
        "match.env.PBS_O_HOST": host_pattern(login) + "*" if scheduler == "pbs" else "",
        "scheduler": scheduler,
        "gpu_type": job["GPU_TYPE"],
        "gpus_per_node": job["NGPU_PER_HOST"].lstrip("0"),
        **loaded_modules(),
    }
    name = name or job["EZPZ_JOB_MACHINE"] or cluster or re.split(r"[\d.-]", login)[0] or "mine"
    messages.show(f"# Trim this, save it as {USER_TABLE}, and run: ezpz machines show")
    print(as_yaml(name, {key: value for key, value in values.items() if value}), end="")


def host_pattern(host: str) -> str:
    """Match a host and its numbered siblings: login[0-9]* for login02.example.org."""
    return re.sub(r"\d+$", "[0-9]*", host.partition(".")[0])


def loaded_modules() -> dict[str, str | list[str]]:
    modules, files, folders = (
        [item for item in os.environ.get(name, "").split(":") if item]
        for name in ("LOADEDMODULES", "_LMFILES_", "MODULEPATH")
    )
    used = [folder for folder in folders if any(Path(f).is_relative_to(folder) for f in files)]
    return {"module_paths": used, "modules": modules}


def read_entries(answer: Answer) -> list[MachineEntry]:
    """Parse the records that shell/lib/machine/machine.awk describes."""
    entries: list[MachineEntry] = []
    for record in filter(None, answer.text("records").split("\n")):
        key, origin, text = record.replace("\x1e", "\n").split("\t", 2)
        if key == "name":
            entries.append(MachineEntry(text, origin, {}, {}))
        elif key.endswith("[]"):
            entries[-1].values[key.removesuffix("[]")] = []
        else:
            entries[-1].origins.setdefault(key, origin)
            if isinstance(items := entries[-1].values.setdefault(key, text), list):
                items.append(text)
    return entries


def as_yaml(name: str, values: dict[str, str | list[str]]) -> str:
    import yaml

    entry: dict[Any, Any] = {}
    for key, value in values.items():
        *parents, last = key.split(".")
        branch = entry
        for parent in parents:
            branch = branch.setdefault(parent, {})
        if isinstance(value, list):
            branch[typed(last)] = [redact(item) for item in value]
        else:
            branch[typed(last)] = HIDDEN if is_secret_name(last) else typed(redact(value))
    return yaml.safe_dump(
        {"machines": {name: entry}}, sort_keys=False, allow_unicode=True, width=96
    )


def typed(text: str) -> object:
    """Make a number or a boolean of what looks like one, so that PyYAML does not quote it."""
    if re.fullmatch(r"0|[1-9][0-9]*", text):
        return int(text)
    return {"true": True, "false": False}.get(text, text)
