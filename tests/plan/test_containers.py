"""Launches in an image, through a stand-in for the runtimes (tests/lab/image-runtime).

The image is a newer Debian's root. It has its own Python, and not the one that runs ezpz.
"""

import os
import re
import shlex

import pytest

from ezpz.plan.containers import PACKAGE, find_container
from support import ROOT, TOOLS, ezpz, lab, run

PROGRAM = """import os, sys, time, ezpz.errors
seen = [os.environ["RANK"], os.uname().nodename, sys.executable, os.path.exists("/var/cache")]
print("seen", *seen, flush=True)
if sys.argv[1:] == ["raise"] and os.environ["RANK"] == "1":
    raise ValueError("loss is nan")
if sys.argv[1:]:
    time.sleep(600)
"""
LAUNCH = 'launch() { salloc -Q -N2 ezpz launch "${@:2}" >$1 2>&1 || echo "status $?" >>$1; }\n'
SEEN = ["seen 0 node001 /usr/bin/python3 False", "seen 1 node002 /usr/bin/python3 False"]


def link_runtimes(folder, *names):
    (folder / "bin").mkdir()
    for name in names:
        (folder / "bin" / name).symlink_to(ROOT / "tests/lab/image-runtime")
    return {"PATH": f"{folder}/bin:{os.environ['PATH']}"}


def scenario(script, folder, runtime, env=None):
    """Returns the output of each `launch NAME ARGS...` by its name."""
    built = run([ROOT / "tests/lab/in-debian", "trixie", "--install"], folder, timeout=900)
    image = f"root={built.stdout}"
    (folder / "images").mkdir()
    for name in ("image.sif", "image.sqsh", "bare.toml", "images/torch:26"):
        (folder / name).write_text(image)
    (folder / "full.toml").write_text(f"{image}mounts+=({folder} {PACKAGE}) workdir={folder}")
    (folder / "homeless.toml").write_text(f"{image}mounts=({PACKAGE})")
    old = TOOLS / "python3.6"
    (folder / "old.sif").write_text(f"{image}mounts+=({old}) path={old}/bin")
    (folder / "train.py").write_text(PROGRAM)
    env = link_runtimes(folder, *runtime.split()) | {"IMAGES": folder / "images", **(env or {})}
    lab(LAUNCH + script, folder, env=env)
    return {file.name: file.read_text() for file in folder.iterdir() if file.is_file()}


@pytest.mark.lab
@pytest.mark.debian
@pytest.mark.parametrize(
    ("runtime", "words"),
    [
        ("apptainer", "--container image.sif"),
        ("apptainer", "--launcher hydra --container image.sif"),
        ("podman", "--launcher openmpi --container torch:26"),
        ("shifter", "--container torch:26"),
        ("srun pyxis", "--container torch:26"),
        ("srun pyxis", "--environment=full.toml --"),
        ("singularity", "-x PYTHONPATH=$SOURCE singularity exec image.sif"),
    ],
)
def test_ranks_run_on_the_images_python_with_verdicts_and_stacks(tmp_path, runtime, words):
    script = f"""
        launch fine {words} python3 train.py
        launch raised {words} python3 train.py raise
        launch hung --timeout 4 {words} python3 train.py hang
        sleep 0.2; ! pgrep -f 'trai[n].py (raise|hang)$'
    """
    env = {"SHIFTER_SITE_FOLDERS": f"{tmp_path}:{PACKAGE}", "SOURCE": os.path.dirname(PACKAGE)}
    said = scenario(script, tmp_path, runtime, env)
    assert sorted(re.findall("(?m)^(?:seen|status) .*", said["fine"])) == SEEN, said["fine"]
    verdict = "first failure: rank 1 on node002: ValueError: loss is nan\n  at    train.py:5"
    assert verdict in said["raised"] and said["raised"].endswith("status 1\n")
    assert re.search(r"ranks 0-1 on node001 and node002: .*train.py:7", said["hung"])


@pytest.mark.lab
@pytest.mark.debian
def test_what_an_image_lacks_is_named_with_its_fix(tmp_path):
    script = """
        launch unmounted --container bare.toml python3 train.py
        launch homeless --container homeless.toml python3 train.py
        launch own-ezpz --container image.sif -x PYTHONPATH=own python3 -m ezpz
        launch old --container old.sif python3 train.py
        launch absent --container image.sif only-on-the-host
        launch own-mounts --container-image=image.sqsh --container-mounts=$PWD:/data -- ls /data/train.py
        launch hidden --timeout 3 shifter --image=torch:26 python3 -c 'import time; time.sleep(600)'
    """
    (tmp_path / "own/ezpz").mkdir(parents=True)
    (tmp_path / "own/ezpz/__init__.py").touch()
    (tmp_path / "own/ezpz/__main__.py").write_text("print('its own')")
    runtimes = "srun pyxis apptainer shifter"
    said = scenario(script, tmp_path, runtimes, {"SHIFTER_SITE_FOLDERS": tmp_path})
    assert f"ezpz's folder is not mounted in the container: {PACKAGE}\n  fix " in said["unmounted"]
    assert f"warning: {tmp_path} is not mounted in the container" in said["homeless"]
    assert said["own-ezpz"].endswith(2 * "its own\n")
    assert "no python3 of 3.10 or later on its PATH\n  fix " in said["old"]
    assert "cannot run only-on-the-host" in said["absent"] and "status 127" in said["absent"]
    assert said["own-mounts"].endswith(2 * "/data/train.py\n")
    assert f"for stacks, the container must see {PACKAGE}" in said["hidden"]


SAVE = """import os, sys
for folder in map(os.path.expanduser, sys.argv[1:]):
    os.makedirs(folder, exist_ok=True)
    open(f"{folder}/rank{os.environ['RANK']}", "w").close()
"""


@pytest.mark.lab
@pytest.mark.debian
@pytest.mark.parametrize(
    ("runtime", "image", "writable"),
    [
        ("podman", "torch:26", "EZPZ_CONTAINER_RUNTIME='podman --read-only=false'"),
        ("srun pyxis", "torch:26", "EZPZ_CONTAINER_RUNTIME='pyxis --container-writable'"),
        ("srun pyxis", "full.toml", "PYXIS_CONTAINER_WRITABLE=1"),
    ],
)
def test_a_write_in_a_container_reaches_the_host_or_fails(tmp_path, runtime, image, writable):
    project, home, scratch = (tmp_path / name for name in ("project", "home", "scratch"))
    for folder in (project, home, scratch):
        folder.mkdir()
    (project / "save.py").write_text(SAVE)
    places = [project / "results", home / ".cache"]
    places += [] if image.endswith(".toml") else [scratch / "run", tmp_path / "temporary"]
    script = f"""
        export HOME={home} SCRATCH={scratch}
        launch kept --container {image} python3 save.py results '~/.cache' {shlex.join(map(str, places[2:]))}
        launch refused --container {image} python3 save.py /checkpoints
        {writable} launch wanted --container {image} python3 save.py /checkpoints
    """
    said = scenario(script, project, runtime)
    for place in places:
        assert sorted(path.name for path in place.glob("*")) == ["rank0", "rank1"], said["kept"]
    assert "Read-only file system: '/checkpoints'" in said["refused"]
    assert "mount that folder" in said["refused"] and said["refused"].endswith("status 1\n")
    assert "status" not in said["wanted"]


def test_the_users_own_mounts_are_kept_and_none_is_given_twice(tmp_path):
    env = link_runtimes(tmp_path, "podman") | {"HOME": "/usr", "HF_HOME": "/usr/lib"}
    env |= {"SCRATCH": "/etc/", "TORCH_HOME": "/gone", "PYXIS_CONTAINER_MOUNTS": "/a:/tmp/b"}

    def words(runtime):
        found = find_container("x", ["srun"], True, env | {"EZPZ_CONTAINER_RUNTIME": runtime})
        return " ".join([*found.line, *found.prefix])

    own = {os.getcwd(), PACKAGE}
    mounted = re.findall(r"--volume=([^:]+)", words("podman -v /etc:/etc:ro"))
    assert sorted(mounted) == sorted({*own, "/tmp", "/usr", "/var/tmp"})
    assert "=/etc:/etc,/tmp:/tmp,/usr:/usr,/var/tmp:/var/tmp,/a:/tmp/b," in words("pyxis")
    homeless = words("pyxis --no-container-mount-home")
    assert " --container-mount-home" not in homeless and ",/usr/lib:/usr/lib," in homeless


@pytest.mark.parametrize(
    ("words", "runtime", "said"),
    [
        ("--container gone.sif true", "", "there is no image gone.sif"),
        ("--container torch:26 true", "", "pull the image into a file first"),
        ("--container x.toml true", "", "only srun can start x.toml"),
        ("--container torch:26 true", "docker", "names docker, which ezpz does not know"),
        ("--container torch:26 true", "apptainer 'run", "cannot read EZPZ_CONTAINER_RUNTIME"),
        ("--container . --stage true", "", "leave --stage out"),
        ("--container . --preload -m x", "", "not preloading, because the command runs in a cont"),
        ("--container . -m x", "apptainer run --nv", "apptainer run --nv --bind="),
        ("--container . -m x", "apptainer --bind /data", "apptainer exec --bind /data --bind="),
        ("--container . -m x", "", " . python3 -m x"),
        ("apptainer exec --cleanenv . true", "", "gets no RANK"),
    ],
)
def test_a_dry_run_shows_the_runtime_or_why_there_is_none(tmp_path, words, runtime, said):
    env = link_runtimes(tmp_path, "apptainer") | {"EZPZ_CONTAINER_RUNTIME": runtime}
    flags = ("--dry-run", "--launcher", "local")
    done = ezpz("launch", *flags, *words.split(), cwd=tmp_path, env=env, check=False)
    assert said in done.stdout + done.stderr
