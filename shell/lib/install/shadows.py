"""Packages that hide the venv's or the site's."""

import shlex
from pathlib import Path

import tools
from interpreter import Python, python_path
from messages import Failure

SHOWN = 3


def refuse_namesakes(env: Python) -> None:
    """These have our import names, so they cannot share a venv with us."""
    for name, title in ("ezpz", "the older ezpz"), ("torch-dist-utils", "torch-dist-utils"):
        if name in env.own:
            raise Failure(
                f"{env.prefix} holds {title} {env.own[name].version}, whose import name this "
                "ezpz provides too",
                shlex.join(tools.uninstall_command(env, name)),
            )
    home = env.home_of("ezpz")
    if home in python_path() and not Path(home, "ezpz/cluster/library.py").exists():
        raise Failure(
            f"another ezpz, in {home}, would hide this one: PYTHONPATH outranks a venv",
            "take that folder off PYTHONPATH, or unload the module that puts it there",
        )


def warnings(env: Python) -> list[str]:
    found = []
    everything = list(env.folders)
    for folder in everything:
        if folder in python_path():
            # Outside the home folder it is a site's module, which may well hide its own base.
            others = everything if Path(folder).is_relative_to(Path.home()) else [env.site]
            why, fix = "PYTHONPATH outranks the venv", "take that folder off PYTHONPATH"
        elif folder == env.user_site:
            others = everything
            why, fix = "`pip install --user` outranks the base", "export PYTHONNOUSERSITE=1"
        else:
            continue
        if hidden := env.hidden_by(folder, others):
            more = f", and {len(hidden) - SHOWN} more" if len(hidden) > SHOWN else ""
            found.append(f"{why}: in {folder}, {', '.join(hidden[:SHOWN])}{more}; fix: {fix}")
    if env.home_of("torch") == env.site:
        covered = [f for f in everything if "torch" in env.folders[f] and f != env.site]
        if covered := [folder for folder in covered if folder != env.user_site]:
            found.append(
                f"the venv's torch {env.torch_version} hides the base's, in {covered[0]}; "
                f"fix: {shlex.join(tools.uninstall_command(env, 'torch'))}"
            )
    return found
