"""A job runs the code that was submitted, and its results land where they would without ezpz."""

import json
import os
import random
import shlex
import shutil
import sys
import time
import venv
from pathlib import Path

import pytest

from ezpz.cli import main
from ezpz.plan import code_files
from ezpz.scheduler.interface import JobId
from ezpz.submit import snapshot, submission
from store.saved import scheduler_says
from support import ROOT, TOOLS, ezpz, lab, run

TESTS = str(ROOT / "tests")  # pytest puts it on the import path, where it would count as code
MODULE = "def word():\n    return 'old'\n"
TRAIN = """
import inspect, json, multiprocessing, os, pathlib, signal, sys
sys.path.append("lib")
sys.path.insert(0, os.path.join(os.path.dirname(__file__), "..", "sibling"))
import appended, beside, cloned.core, editable, linked.layer, outside, hydra
here = pathlib.Path(__file__).parent

def in_child(queue):
    queue.put("old " + beside.word())

def main():
    modules = (appended, beside, cloned.core, editable, linked.layer, outside)
    seen = ["old", *(module.word() for module in modules), inspect.getsource(beside).split("'")[1]]
    with hydra.initialize_config_dir(str(here.absolute() / "conf"), version_base=None):
        seen.append(hydra.compose("main").model.word)
    seen += [json.load(open(sys.argv[1]))["word"], (here / "params.yaml").read_text().split()[1]]
    context = multiprocessing.get_context("spawn")
    child = context.Process(target=in_child, args=(queue := context.SimpleQueue(),))
    child.start()
    child.join()
    assert not child.exitcode
    seen += queue.get().split()
    (here / "new.txt").write_text(" ".join(seen))
    with open(here / "results.csv", "a") as table:
        table.write((here / "data" / "set").read_text())
    (here / "best.tmp").write_text('{"best": 2}')
    os.replace(here / "best.tmp", here / "best.json")
    (here / "read.txt").write_text((here / "best.json").read_text())
    if os.path.exists("be-killed"):
        os.kill(0, signal.SIGKILL)

if __name__ == "__main__":
    main()
"""
CODE = {
    "train.py": TRAIN,
    **dict.fromkeys(("beside.py", "lib/appended.py", "cloned/core.py"), MODULE),
    **dict.fromkeys(("../shared/layer.py", "../sibling/outside.py"), MODULE),
    "../../library/editable.py": MODULE,
    "conf/main.yaml": "defaults: [model: small]\n",
    "conf/model/small.yaml": "word: old\n",
    "params.yaml": "word: old\n",
    "first.json": '{"word": "old"}',
    "run.sh": 'cd "$(dirname "$0")"; echo old >shell.txt; PYTHONPATH=lib python train.py first.json\n',
    "trials.txt": "PYTHONPATH=lib python train.py first.json # old\n",
}
OTHER = {"data/set": "old data", "results.csv": "first,", "best.json": '{"best": 1}'}
WAYS = (
    "-- python train.py first.json",
    "-- env PYTHONPATH=lib python -m train first.json",
    "--preload=hydra,beside -- python train.py first.json",
    "--preload=hydra --retries 1 -- python -m train first.json",
    "--no-launch -- python -c 'import train; train.main()' first.json",
    "--no-launch -- bash run.sh",
    "-- sh run.sh",
    "--sweep trials.txt",
)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def edit(name, rng):
    """A line of shell, which changes the file in one of the ways that editors and git have."""
    ways = [
        f"sed -i s/old/new/ {name}",  # renames a new file over it
        f'text=$(sed s/old/new/ {name}); echo "$text" >{name}',
        f"cp -p {name} x; sed -i s/old/new/ {name}; touch -r x {name}; rm x",
        f"rm {name}",
    ]
    if name.endswith(".py") and name != "train.py":
        ways.append(f"mkdir {name[:-3]}; sed s/old/new/ {name} >{name[:-3]}/__init__.py; rm {name}")
    return rng.choice(ways)


@pytest.mark.lab
@pytest.mark.needs("git")
def test_no_edit_runs_and_no_result_is_stranded(tmp_path):
    rng, submits, edits, projects = random.Random(20), [], [], []
    venv.create(tmp_path / "env", symlinks=True)
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "all.pth").write_text(
        "\n".join([f"{tmp_path}/library", *(p for p in sys.path[1:] if p != TESTS), ""])
    )
    for number, way in enumerate(WAYS):
        project = write(tmp_path / str(number) / "my project", CODE | OTHER)
        (project / "linked").symlink_to("../shared")
        run(["git", "init", "-q", "cloned"], project)
        if number % 2:
            run(["git", "init", "-q"], project)
        if number % 3 == 0:
            (project / "be-killed").touch()
        enter = f"cd {shlex.quote(str(project))}"
        submits += [enter, f"python -m ezpz submit -c 1 {way}"]
        edits += [enter, *(edit(name, rng) for name in CODE if "library" not in name)]
        edits += ["echo -n new data >data/set", *rng.choice([[], ["rm -rf lib conf"]])]
        projects.append(project)
    script = [f"source {tmp_path}/env/bin/activate", "scontrol update partition=debug state=down"]
    script += [*submits, *edits, f"sed -i s/old/new/ {tmp_path}/library/editable.py"]
    script += ["scontrol update partition=debug state=up"]
    script += ["until [[ -z $(squeue -h) ]]; do sleep 0.2; done"]
    lab("\n".join(script), tmp_path, env={"PYTHONPATH": None}, timeout=500)
    for way, project in zip(WAYS, projects, strict=True):
        log = way + "".join(file.read_text() for file in project.glob("**/*.log"))
        assert (project / "new.txt").exists(), log
        assert (project / "new.txt").read_text().split() == ["old"] * 13, log
        assert (project / "results.csv").read_text().startswith("first,new data"), log
        assert (
            (project / "best.json").read_text()
            == (project / "read.txt").read_text()
            == '{"best": 2}'
        )
        assert "run.sh" not in way or (project / "shell.txt").read_text() == "old\n"
        assert "changed since this job was submitted" in log


@pytest.fixture
def queue(tmp_path, monkeypatch):
    """queue(WORDS...) submits to no scheduler, and gives a function that runs the job's script."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(sys, "path", [each for each in sys.path if not each.startswith(TESTS)])
    monkeypatch.setattr(submission, "queue_first_job", lambda slurm, *_: JobId(slurm, "7"))

    def queue(*words):
        before = set(Path().glob("outputs/jobs/*.sh"))
        with pytest.raises(SystemExit) as ended:
            main(["submit", "--scheduler", "slurm", "-q", "a", "--env", ":", *words])
        assert not ended.value.code
        (script,) = set(Path().glob("outputs/jobs/*.sh")) - before
        env = {"EZPZ_SCHEDULER": "none", "PYTHONDONTWRITEBYTECODE": None}
        return lambda check=True: run(["bash", script], Path.cwd(), env=env, check=check)

    return queue


@pytest.mark.parametrize(
    "python", [sys.executable, f"{TOOLS}/python3.14/bin/python"], ids=["own", "3.14"]
)
def test_a_program_sees_what_it_would_without_ezpz_edited_or_not(queue, python):
    program = """
import io, os, pickle, shlex, subprocess, sys, helper
print(__file__, sys.argv, sys.path[0], helper.__file__, __spec__, sorted(globals()))
print([entry for entry in sys.path if "outputs" in entry], open("a.yaml").name, open is io.open)
print(os.environ.get("PYTHONPATH"), flush=True)
child = [sys.executable, "-c", "print(open('a.yaml').read())"]
for options in ({}, {"env": {**os.environ, "PYTHONPATH": "x"}}, {"close_fds": False}):
    subprocess.run(child, **options)
subprocess.run(child, env={})
os.system("PYTHONPATH=x " + shlex.join(child))
print(pickle.loads(pickle.dumps(open)) is open, os.stat in os.supports_fd, open.__name__)
try:
    open("absent.yaml")
except OSError as error:
    print(error)
raise ValueError("old")
"""
    write(Path(), {"train.py": program, "helper.py": "", "a.yaml": "old"})
    bare = run([python, "train.py", "x"], Path.cwd(), check=False)
    job = queue("--no-launch", "--", python, "train.py", "x")
    for _ in range(2):
        done = job(check=False)
        assert done.returncode == 1 and done.stdout.startswith(bare.stdout), done.stderr
        assert done.stderr.endswith("".join(bare.stderr.splitlines(True)[-3:]))
        write(Path(), {"train.py": "edited", "a.yaml": "new"})


def test_live_runs_the_edit_and_no_bytecode_of_the_old_code_is_left(queue):
    write(Path(), {"train.py": "import helper; print(helper.word())", "helper.py": MODULE})
    frozen, live = (queue(*flags, "--", "python", "train.py") for flags in ([], ["--live"]))
    times = os.stat("helper.py")
    write(Path(), {"helper.py": MODULE.replace("old", "new")})
    os.utime("helper.py", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert [job().stdout.split()[0] for job in (frozen, live, frozen)] == ["old", "new", "old"]


@pytest.mark.parametrize("command", ["python train.py", "bash run.sh"])
def test_an_edit_just_after_the_start_does_not_run_either(queue, command):
    editor = "import os; os.system('sed -i s/old/new/ lat?.py ?.yaml')"  # ezpz sees no file in it
    program = f"{editor}\nimport late; print(late.word(), open('c.yaml').read())"
    write(Path(), {"train.py": program, "late.py": MODULE, "c.yaml": "old"})
    write(Path(), {"run.sh": "# cp a b\npython train.py 2>>x.log | tee out.txt; cat x.log >&2"})
    done = queue("-n", "1", *command.split())()
    assert done.stdout.startswith("old old") and "c.yaml has changed since" in done.stderr


def test_what_a_jobs_script_writes_itself_is_read_as_written(queue):
    script = "for lr in 2 3; do echo $lr >c.yaml; python -c \"print(open('c.yaml').read())\"; done"
    write(Path(), {"run.sh": script, "c.yaml": "1"})
    job = queue("--no-launch", "--", "bash", "run.sh")
    write(Path(), {"c.yaml": "9"})
    assert job().stdout.split()[:2] == ["2", "3"]


def test_a_file_that_jobs_add_to_is_a_result_and_an_edit_of_it_is_not_lost(queue):
    program = """
import json, sys
for name in ("table.json", "results.json"):
    rows = json.load(open(name))
    json.dump({**rows, sys.argv[1]: 1}, open(name, "w"))
"""
    write(Path(), {"train.py": program, "table.json": "{}", "results.json": "{}"})
    jobs = [queue("-n", "1", "python", "train.py", name) for name in "ab"]
    write(Path(), dict.fromkeys(("table.json", "results.json"), '{"mine": 1}'))
    assert ["table.json.kept" in job().stderr for job in jobs] == [True, False]
    assert list(json.loads(Path("table.json").read_text())) == ["a", "b"]
    assert list(json.loads(Path("results.json").read_text())) == ["mine", "a", "b"]
    assert [file.read_text() for file in Path().glob("outputs/jobs/*.kept")] == ['{"mine": 1}']


@pytest.mark.parametrize(
    "writer",
    [
        ["--no-launch", "sh", "-c", "echo made >best.yaml"],
        ["--no-launch", "bash", "make.sh"],
        ["-n", "1", "python", "-c", "import os; os.system('sed -i s/old/made/ best.yaml')"],
        ["-n", "1", "python", "-c", "import subprocess as s; s.run(['cp', 'made', 'best.yaml'])"],
    ],
)
def test_a_job_reads_what_the_job_before_it_wrote_with_a_shells_tools(queue, writer):
    write(Path(), {"best.yaml": "old", "made": "made", "make.sh": "cat made | tee best.yaml"})
    first = queue(*writer)
    second = queue("--no-launch", "python", "-c", "print(open('best.yaml').read())")
    first()
    assert second().stdout.startswith("made")


def test_a_script_that_has_moved_runs_and_a_shell_reads_the_old_configuration(queue):
    script = 'cp conf/a.yaml kept.txt; echo "is $(cat conf/a.yaml)"'
    write(Path(), {"train.py": "print('old', 'local')", "run.sh": script, "conf/a.yaml": "old"})
    write(Path(), {"site/sitecustomize.py": "print('the site speaks')"})
    python = queue("-n", "1", "--env", "export PYTHONPATH=$PWD/site", "python", "train.py")
    shell = queue("--no-launch", "bash", "run.sh")
    Path("train.py").rename("main.py")
    write(Path(), {"conf/a.yaml": "new", "conf/local.yaml": "", "run.sh": "echo edited"})
    done = python()
    assert "old local" in done.stdout and "not hidden: conf/local.yaml" in done.stderr
    assert shell().stdout.startswith("is old") and Path("kept.txt").read_text() == "old"


def test_a_compiled_program_and_a_script_by_the_snapshots_path_get_the_old_file(queue):
    write(Path(), {"c.yaml": "old", "train.py": "open(__file__ + '.out', 'w').write('old')"})
    cat = queue("--", "cat", "c.yaml")
    by_path = queue("--no-launch", "--", "sh", "-c", 'python "$EZPZ_SNAPSHOT/train.py"')
    write(Path(), {"c.yaml": "new", "train.py": ""})
    by_path()
    assert cat().stdout.startswith("old") and Path("train.py.out").read_text() == "old"
    for folder in Path().glob("outputs/jobs/*.code"):
        snapshot.remove_snapshot(str(folder))
    assert sorted(os.listdir()) == ["c.yaml", "outputs", "train.py", "train.py.out"]


@pytest.mark.parametrize(
    ("obstacle", "command", "why"),
    [
        ("MOST_FILES", "python train.py", "too large to copy"),
        ("MOST_BYTES", "python train.py", "too large to copy"),
        ("removed", "python train.py", "no copy of the code"),
        ("", "python -E train.py", "`python -E` hides"),
        ("", "bash run.sh", "a shell reads it directly"),
    ],
)
def test_a_job_stops_only_for_an_edit_that_it_would_run(queue, monkeypatch, obstacle, command, why):
    files = {"train.py": "import deep.er.model; print('ran')", "run.sh": ". deep/er/model.sh"}
    files |= {"deep/er/model.py": MODULE, "deep/er/model.sh": "echo ran", "deep/er/other.py": ""}
    write(Path(), files)
    if obstacle.startswith("MOST"):
        monkeypatch.setattr(code_files if obstacle == "MOST_FILES" else snapshot, obstacle, 1)
    job = queue("--", *command.split())
    if obstacle == "removed":
        shutil.rmtree(next(Path().glob("outputs/jobs/*.code")))
    write(Path(), {"deep/er/other.py": "edited"})
    assert "ran" in job().stdout
    name = f"deep/er/model.{'sh' if 'bash' in command else 'py'}"
    write(Path(), {name: f"{files[name]}\n# edited"})
    done = job(check=False)
    assert done.returncode and "ran" not in done.stdout
    assert f"{name} changed after" in done.stderr and why in done.stderr


def rerun(*flags, status=0):
    """Repeat the latest submission, and return its script."""
    before = set(Path().glob("outputs/jobs/*.sh"))
    with pytest.raises(SystemExit) as ended:
        main(["rerun", *flags])
    assert (ended.value.code or 0) == status
    return set(Path().glob("outputs/jobs/*.sh")) - before


def test_a_rerun_has_the_first_submissions_files_after_that_is_gone(queue, monkeypatch):
    scheduler_says(monkeypatch, {})
    program = "import model; print(model.word(), open('c.yaml').read(), end='')"
    write(Path(), {"train.py": program, "model.py": MODULE, "c.yaml": "old"})
    write(Path(), {"run.sh": 'echo "old $WORD"; python train.py'})
    queue("--no-launch", "-x", "WORD=it's", "bash", "run.sh")()
    (first,) = Path().glob("outputs/jobs/*.code")
    queue("--no-launch", "python", "-c", "open('c.yaml', 'w').write('new')")()
    os.remove(max(Path().glob("outputs/jobs/*.json"), key=os.path.getmtime))
    write(Path(), {"model.py": "", "run.sh": "echo new"})
    (script,) = rerun()
    shutil.rmtree(first)
    done = run(["bash", script], Path.cwd(), env={"EZPZ_SCHEDULER": "none"})
    assert done.stdout.startswith("old it's\nold old")


@pytest.mark.parametrize("lost", ["*.code", "*.code/train.py", "*.env"])
def test_a_rerun_that_lacks_a_file_is_refused(queue, monkeypatch, capsys, lost):
    scheduler_says(monkeypatch, {})
    write(Path(), {"train.py": ""})
    queue("-x", "A=1", "python", "train.py")
    run(["rm", "-r", *Path("outputs/jobs").glob(lost)], Path.cwd())
    assert not rerun(status=1)
    assert ("--live" in capsys.readouterr().err) == (lost != "*.env")
    assert len(rerun("--live", status=int(lost == "*.env"))) == (lost != "*.env")


@pytest.mark.lab
def test_a_copy_goes_when_its_job_has_ended_unless_it_is_recent_or_was_asked_for(tmp_path):
    script = """
        touch train.py
        copies() { grep -h '"name"' $(ls -d outputs/jobs/*.code | sed s/code$/json/) | sort | xargs; }
        ezpz submit --job-name held --hold -- true >/dev/null
        ezpz submit --job-name kept --snapshot --follow -- true >/dev/null
        ezpz submit --job-name over --follow -- true >/dev/null
        ezpz submit --job-name recent --follow -- true >/dev/null
        while [[ $(squeue -h -n over,recent) ]]; do sleep 0.1; done
        EZPZ_KEEP_SUBMISSIONS=2 ezpz submit --job-name last --hold -- true >/dev/null
        copies
        stat -c %i outputs/jobs/*.code/train.py | uniq | wc -l
    """
    assert lab(script, tmp_path).stdout == "name: held, name: kept, name: last, name: recent,\n1\n"


@pytest.mark.lab
def test_a_job_that_a_job_queues_by_hand_runs_the_code_as_it_is(tmp_path):
    child = "python train.py; ezpz launch -n 1 python train.py; rm -r outputs/jobs; ezpz launch -n 1 true"
    write(tmp_path, {"train.py": "print('old')", "next.sh": f"#!/bin/bash -e\n{child}; echo end"})
    script = """
        job=$(ezpz submit --hold -c 1 --no-launch -- sbatch -o next.txt next.sh)
        sed -i s/old/new/ train.py
        scontrol release "$job"
        until [[ -z $(squeue -h) ]]; do sleep 0.2; done
    """
    lab(script, tmp_path)
    lines = (tmp_path / "next.txt").read_text().splitlines()
    assert [line for line in lines if not line.startswith("ezpz:")] == ["new", "new", "end"]


def test_removing_outputs_stops_a_job_only_if_its_code_was_edited(queue):
    write(
        Path(),
        {"train.py": "print('ran')", "run.sh": "rm -r outputs; ezpz launch -n 1 python train.py"},
    )
    assert "ran" in queue("--no-launch", "bash", "run.sh")().stdout
    queue("-n", "1", "python", "train.py")
    (script,) = Path().glob("outputs/jobs/*.sh")
    job = ["bash", "-c", script.read_text()]
    shutil.rmtree("outputs")
    done = run(job, Path.cwd())
    assert "ran" in done.stdout and "warning" not in done.stderr
    time.sleep(1)  # the stem's name counts whole seconds
    write(Path(), {"train.py": "print('edited')"})
    assert "train.py changed after" in run(job, Path.cwd(), check=False).stderr


def test_data_results_and_environments_are_not_code(tmp_path, monkeypatch):
    code = ["train.py", "hparams.json", "ignored/local.py", "src/org/pkg/a.py", "wandb/__init__.py"]
    code += ["configs/a/b/c.json", "recipes/one.yaml", "given/x.json", "given/options"]
    other = ["results.json", "data/labels.json", "env/pyvenv.cfg", "env/lib/a.py", "out.csv"]
    other += ["vocab.json", "train.json", "rows.json"]
    other += ["outputs/1/config.yaml", "ckpt/config.json", "ckpt/model.safetensors", ".cache/a.py"]
    write(tmp_path, dict.fromkeys(code + other, "")).joinpath("src/loop").symlink_to("..")
    write(tmp_path, {"rows.json": " [1]"})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [""])
    command = ["python", "train.py", "given/x.json", "--config", "given/options", "--out=out.csv"]
    command += ["--train_file", "train.json"]
    assert sorted(map(os.path.relpath, code_files.list_code([command]).files)) == sorted(code)


def test_a_launch_whose_snapshot_is_gone_does_not_run_other_code(tmp_path):
    env = {"EZPZ_SNAPSHOT": tmp_path / "gone"}
    done = ezpz("launch", "-n", "1", "touch", "ran", cwd=tmp_path, env=env, check=False)
    assert done.returncode and "is gone" in done.stderr and not (tmp_path / "ran").exists()
