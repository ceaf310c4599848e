"""`ezpz stage`, also called `yeet` and `yeet-env`; and `ezpz tar-env`."""

import os
from typing import Annotated

import typer

from ezpz.common.messages import show
from ezpz.errors import EzpzError


def stage(
    source: Annotated[
        str, typer.Argument(help="a folder or a tarball (default: the active environment)")
    ] = "",
    src: Annotated[str, typer.Option(metavar="PATH", help="the same as SOURCE")] = "",
    dst: Annotated[
        str, typer.Option(metavar="PATH", help="link the copy here (default: /tmp/NAME)")
    ] = "",
    hostfile: Annotated[
        str, typer.Option(metavar="FILE", help="copy to these hosts (default: the job's)")
    ] = "",
    compress: Annotated[bool, typer.Option("--compress", help="gzip what is sent")] = False,
    copy: Annotated[bool, typer.Option("--copy", help="accepted and ignored")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="only say what goes where")] = False,
) -> None:
    """Copy an environment or data to each node's own disk. Print its path there."""
    from ezpz.common.text import listing, show_size
    from ezpz.stage.source import active_environment, read_source
    from ezpz.stage.staging import Staging
    from ezpz.supervisor.on_nodes import plan_for_each_node

    if source and src:
        raise EzpzError(f"there are two sources, {source} and {src}", "stage one at a time")
    found = read_source(source or src or active_environment(os.environ))
    plan = plan_for_each_node(hostfile=hostfile)
    staging = Staging(found, plan, f"/tmp/{found.name}", dst and os.path.abspath(dst))
    if dry_run:
        show(f"from   {found.path} ({show_size(found.size)})")
        show(f"to     {staging.task.copy}\nlink   {staging.task.link}")
        show(f"on     {listing(plan.hosts)}, started by {staging.launcher}")
    else:
        print(staging.run(compress))


def tar_env(
    source: Annotated[str, typer.Argument(help="a folder (default: the active environment)")] = "",
) -> None:
    """Pack an environment into ./NAME.tar.gz, for `ezpz stage`, and print its path."""
    from ezpz.stage.pack import write_tarball
    from ezpz.stage.source import active_environment, read_source

    print(write_tarball(read_source(source or active_environment(os.environ))))


def register(app: typer.Typer) -> None:
    app.command("tar-env", hidden=True)(tar_env)
    app.command()(stage)
    for alias in ("yeet", "yeet-env"):
        app.command(alias, hidden=True)(stage)
