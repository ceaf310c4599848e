"""The installer's errors and warnings about packages that hide others."""

import shlex
from pathlib import Path

from ezpz.errors import EzpzError
from ezpz.installer import shadows, tools
from ezpz.installer.interpreter import Python

FIXES = {
    shadows.FROM_PYTHONPATH: "take that folder off PYTHONPATH",
    shadows.FROM_USER_SITE: "export PYTHONNOUSERSITE=1",
}
NAMESAKES = {"ezpz": "the older ezpz", "torch-dist-utils": "torch-dist-utils"}
# Every release of this ezpz has this file, and the older project of the same name does not.
OUR_FILE = "ezpz/cluster/library.py"


def refuse_namesakes(env: Python) -> None:
    """Fail if another project provides one of our import names."""
    for name, title in NAMESAKES.items():
        if name in env.own:
            raise EzpzError(
                f"{env.prefix} holds {title} {env.own[name].version}, whose import name this "
                "ezpz provides too",
                shlex.join(tools.uninstall_command(env, name)),
            )
    home = env.home_of("ezpz")
    if home in shadows.python_path() and not Path(home, OUR_FILE).exists():
        raise EzpzError(
            f"another ezpz, in {home}, would hide this one: PYTHONPATH outranks a venv",
            "take that folder off PYTHONPATH, or unload the module that puts it there",
        )


def warnings(env: Python, own_torch_was_chosen: bool) -> list[str]:
    found = [
        f"{shadow.reason}: {shadow.description}; fix: {FIXES[shadow.reason]}"
        for shadow in shadows.find_shadows(shadows.packages_on(env.path), env.site, env.user_site)
    ]
    if env.home_of("torch") == env.site and not own_torch_was_chosen:
        covered = [f for f in env.folders if "torch" in env.folders[f] and f != env.site]
        if covered := [folder for folder in covered if folder != env.user_site]:
            found.append(
                f"the venv's torch {env.torch_version} hides the base's, in {covered[0]}; "
                f"fix: {shlex.join(tools.uninstall_command(env, 'torch'))}"
            )
    return found
