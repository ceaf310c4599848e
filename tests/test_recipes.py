"""Each recipe runs on the login node of a real Slurm cluster, and prints what its page shows.

A comment before a block says what the block is:

    <!-- file: NAME -->      a file to save
    <!-- tested -->          commands that must succeed
    <!-- tested: fails -->   a command that must fail
    <!-- output -->          lines that the last commands print, in this order

`<!-- run: COMMAND -->` does what the page says in words, and `<!-- wait: COMMAND -->` repeats until it succeeds.
"""

import re
import shlex
import sys

import pytest

from installer import dummies
from support import ROOT, lab

RECIPES = sorted((ROOT / "docs" / "recipes").glob("*.md"))
STEP = re.compile(
    r"^<!-- (file|tested|output|run|wait):? ?([^\n]*?) -->\n(?:```\w+\n(.*?)^```)?",
    re.DOTALL | re.MULTILINE,
)
LMOD = "/usr/share/lmod/lmod/init/bash"
# What differs from one run to the next: a run folder's name, a duration, and a job's id.
VARYING = re.compile(r"\d{4}-\d\d-\d\d-\d{6}(-\d+)?|\d[\d.]* (min \d+ )?s\b|\b(84\d|123456\d\d)\b")


def script_of(page, results):
    """The page as one script, and the output that it shows for each file in `results`."""
    lines, shown = [], {}
    for number, (kind, argument, block) in enumerate(STEP.findall(page)):
        match kind:
            case "file":
                lines.append(f"printf %s {shlex.quote(block)} >{argument}")
            case "run":
                lines.append(argument)
            case "wait":
                lines.append(f"until (set +o pipefail; {argument}); do sleep 0.2; done")
            case "tested":
                result = results / str(number)
                commands = f"{{ {block}}} >{result} 2>&1"
                lines.append(f"if {commands}; then exit 1; fi" if argument else commands)
            case "output":
                shown[result] = block
    return "\n".join(lines), shown


def plain(line):
    return " ".join(VARYING.sub("N", line).split())


def missing_lines(shown, printed):
    rest = iter(map(plain, printed.splitlines()))
    return [line for line in shown.splitlines() if line != "..." and plain(line) not in rest]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A site that publishes ezpz, and whose module `pytorch` is this test environment."""
    folder = tmp_path_factory.mktemp("site")
    dummies.publish(folder)
    (folder / "modules").mkdir()
    (folder / "modules" / "pytorch.lua").write_text(f'prepend_path("PATH", "{sys.prefix}/bin")\n')
    return folder


@pytest.mark.lab
@pytest.mark.needs("curl")
@pytest.mark.parametrize("page", RECIPES, ids=lambda page: page.stem)
def test_the_recipe_works_as_written(tmp_path, site, page):
    home, project, results = (tmp_path / name for name in ("home", "project", "results"))
    for folder in (home, project, results):
        folder.mkdir()
    script, shown = script_of(page.read_text().replace("URL/", f"{site.as_uri()}/"), results)
    (tmp_path / "recipe.sh").write_text(script)
    env = {
        "HOME": home,
        "XDG_CACHE_HOME": None,
        "XDG_CONFIG_HOME": None,
        "MODULEPATH": site / "modules",
    }
    done = lab(f"source {LMOD}; source ../recipe.sh", project, env=env, timeout=400, check=False)
    printed = {file: file.read_text() for file in sorted(results.iterdir())}
    assert done.returncode == 0, "\n".join([*printed.values(), done.stderr])
    for file, block in shown.items():
        assert not missing_lines(block, printed[file]), printed[file]


def test_output_that_differs_from_the_page_is_noticed():
    shown = "rank 3 failed, 3 s after the start\njob 841 ended"
    assert not missing_lines(shown, "rank 3 failed, 1.5 s after the start\n\njob 12345678 ended")
    assert missing_lines(shown, "rank 2 failed, 3 s after the start\njob 841 ended")
    assert missing_lines(shown, "job 841 ended\nrank 3 failed, 3 s after the start")
