"""Each recipe runs on the login node of a real Slurm cluster, and prints what its page shows.

A comment before a block says what the block is:

    <!-- file: NAME -->      a file to save
    <!-- tested -->          commands that must succeed
    <!-- tested: fails -->   a command that must fail
    <!-- output -->          lines that the last commands print, in this order

`<!-- run: COMMAND -->` does what the page says in words, and `<!-- wait: COMMAND -->` repeats until it succeeds.
"""

import os
import re
import shlex
import sys
import sysconfig

import pytest

from installer import dummies
from plan import images
from support import ROOT, lab, run

RECIPES = sorted((ROOT / "docs" / "recipes").glob("*.md"))
STEP = re.compile(
    r"^<!-- (file|tested|output|run|wait):? ?([^\n]*?) -->\n(?:```\w+\n(.*?)^```)?",
    re.DOTALL | re.MULTILINE,
)
LMOD = "/usr/share/lmod/lmod/init/bash"
# What differs from one run to the next: a run folder's name, a duration, a share, and a job's id.
VARYING = re.compile(
    r"\d{4}-\d\d-\d\d-\d{6}(-\d+)?|\d[\d.]* (min \d+ )?s\b|\d+%|\b(84\d|123456\d\d)\b"
)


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
                lines.append(f"until (set +o pipefail; {argument}); do sleep 1; done")
            case "tested":
                result = results / str(number)
                commands = f"{{ {block.replace(' && ', '; ')}}} >{result} 2>&1"  # set -e ignores &&
                lines.append(f"if {commands}; then exit 1; fi" if argument else commands)
            case "output":
                shown[result] = block
    return "\n".join(lines), shown


def plain(line):
    return " ".join(VARYING.sub("N", line).split())


def missing_lines(shown, printed):
    rest = iter(map(plain, printed.splitlines()))
    return [line for line in shown.splitlines() if plain(line) not in rest]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A site that publishes ezpz and two packages. Its module `pytorch` is this test environment."""
    folder = tmp_path_factory.mktemp("site")
    dummies.publish(folder)
    dummies.wheel(folder / "wheels", "torch", "2.99.0")
    dummies.wheel(folder / "wheels", "jaxtyping", "1.0")
    (folder / "modules").mkdir()
    (folder / "modules" / "pytorch.lua").write_text(f'prepend_path("PATH", "{sys.prefix}/bin")\n')
    return folder


# What a page takes for granted. Each makes it in the project, and returns shell commands to run first.


def git_repository(project, site):
    (project / "train.py").write_text("import jaxtyping\n")
    return "git init -q; git config user.name test; git config user.email test@example.test"


def locked_project(project, site):
    (project / "pyproject.toml").write_text(
        '[project]\nname = "marmot"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = ["torch"]\n'
        f'[tool.uv]\nno-index = true\nfind-links = ["{site}/wheels"]\n'
    )
    run(["uv", "lock"], project)
    return ""


def conda_environment(project, site):
    """A real one, which takes torch from this test environment."""
    version, root = sysconfig.get_python_version(), project.parent / "conda"
    create = ["micromamba", "create", "-yq", "-c", "conda-forge", f"python={version}"]
    run([*create, "-p", root / "envs/train"], project, timeout=600)
    packages = root / f"envs/train/lib/python{version}/site-packages"
    (packages / "torch.pth").write_text(sysconfig.get_path("purelib"))
    return f"""
        export MAMBA_ROOT_PREFIX={root}
        set +u; eval "$(micromamba shell hook -s bash)"
        conda() {{ micromamba "$@"; }}
    """


def pulled_image(project, site):
    images.build_image(project / "pytorch.sif")
    return ""


GIVEN = {
    "colleague": git_repository,
    "conda": conda_environment,
    "container": pulled_image,
    "long-run": git_repository,
    "uv-project": locked_project,
}
MARKS = {
    "conda": pytest.mark.needs("micromamba"),
    "container": [pytest.mark.debian, pytest.mark.needs(str(images.APPTAINER))],
    "hugging-face": pytest.mark.newer_torch,
    "hung-job": pytest.mark.newer_torch,
    "hydra": pytest.mark.hydra,
    "slow-job": pytest.mark.newer_torch,  # torch 2.5 can deadlock in `destroy_process_group`
}


@pytest.mark.lab
@pytest.mark.needs("curl", "git", "uv")
@pytest.mark.parametrize(
    "page", [pytest.param(page, id=page.stem, marks=MARKS.get(page.stem, ())) for page in RECIPES]
)
def test_the_recipe_works_as_written(tmp_path, site, page):
    home, project, results = (tmp_path / name for name in ("home", "project", "results"))
    for folder in (home, project, results):
        folder.mkdir()
    text = page.read_text().replace("URL/", f"{site.as_uri()}/")
    script, shown = script_of(text, results)
    given = GIVEN[page.stem](project, site) if page.stem in GIVEN else ""
    (tmp_path / "recipe.sh").write_text(f"source {LMOD}\n{given}\n{script}")
    env = {
        "HOME": home,
        "XDG_CACHE_HOME": None,
        "XDG_CONFIG_HOME": None,
        "MODULEPATH": site / "modules",
        "OMP_NUM_THREADS": 1,  # the lab's nodes claim more CPUs than there are
        "PIP_FIND_LINKS": site / "wheels",
        "PIP_NO_INDEX": 1,
    }
    if "ezpz_setup_env" in script:  # a reader who sets up has only uv to begin with
        (home / "uv").symlink_to(f"{sys.prefix}/bin/uv")
        env["PATH"] = os.environ["PATH"].replace(f"{sys.prefix}/bin", str(home))
    start = "source ../recipe.sh"
    if "--container" in script:
        start, env = images.for_apptainer(start, tmp_path, env)
    done = lab(start, project, env=env, timeout=400, check=False)
    printed = {file: file.read_text() for file in sorted(results.iterdir())}
    assert done.returncode == 0, "\n".join([*printed.values(), done.stderr])
    for file, block in shown.items():
        assert not missing_lines(block, printed[file]), printed[file]


@pytest.mark.parametrize("name", ["long-run", "sweep"])
def test_the_program_knows_nothing_of_ezpz(name):
    steps = STEP.findall((ROOT / "docs" / "recipes" / f"{name}.md").read_text())
    (program,) = (block for kind, _, block in steps if kind == "file")
    assert "ezpz" not in program.lower()


def test_output_that_differs_from_the_page_is_noticed():
    shown = "rank 3 failed, 3 s after the start\njob 841 ended"
    assert not missing_lines(shown, "rank 3 failed, 1.5 s after the start\n\njob 12345678 ended")
    assert missing_lines(shown, "rank 2 failed, 3 s after the start\njob 841 ended")
    assert missing_lines(shown, "job 841 ended\nrank 3 failed, 3 s after the start")
