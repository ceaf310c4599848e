"""`ezpz stage`, also called `yeet` and `yeet-env`."""

import os
from typing import Annotated

import typer

from ezpz.errors import EzpzError


def stage(
    source: Annotated[
        str, typer.Argument(help="A folder or a tarball; by default the active environment.")
    ] = "",
    src: Annotated[str, typer.Option(help="The same as SOURCE.")] = "",
    dst: Annotated[str, typer.Option(help="Link the copy here, not at /tmp/NAME.")] = "",
    hostfile: Annotated[str, typer.Option(help="These hosts, not the job's.")] = "",
    compress: Annotated[bool, typer.Option("--compress", help="Gzip the pack.")] = False,
    copy: Annotated[bool, typer.Option("--copy", help="Accepted and ignored.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what goes where.")] = False,
) -> None:
    """Copy an environment, a folder or a tarball to each node's own disk, and print its path."""
    from ezpz.launch.stage import name_hosts
    from ezpz.launch.stage.errand import plan_for_each_node
    from ezpz.launch.stage.progress import show_size
    from ezpz.launch.stage.source import active_environment, read_source
    from ezpz.launch.stage.spread import Staging

    if source and src:
        raise EzpzError(f"there are two sources, {source} and {src}", "stage one at a time")
    found = read_source(source or src or active_environment(os.environ))
    plan = plan_for_each_node(hostfile=hostfile)
    staging = Staging(found, plan, f"/tmp/{found.name}", dst and os.path.abspath(dst))
    if dry_run:
        print(f"from   {found.path} ({show_size(found.size)})")
        print(f"to     {staging.task.copy}\nlink   {staging.task.link}")
        print(f"on     {name_hosts(plan.hosts)}, by way of {staging.launcher}")
    else:
        print(staging.run(compress))


def register(app: typer.Typer) -> None:
    app.command()(stage)
    for alias in ("yeet", "yeet-env"):
        app.command(alias, hidden=True)(stage)
