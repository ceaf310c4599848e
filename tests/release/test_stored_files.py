"""Files that release 0.1.0 wrote keep opening. Never regenerate the samples in 0.1.0/."""

import re
import shutil
import sys
import venv
from pathlib import Path

import pytest

from installer import dummies
from support import LIBRARY, ezpz, lab, run

SAMPLES = Path(__file__).with_name("0.1.0")
WRITTEN_IN = "/tmp/release-sample"


def relocated(name, folder):
    """A sample's text, as if the release had written it in `folder`, with this Python."""
    text = (SAMPLES / name).read_text().replace(f"{WRITTEN_IN}/ezpz.sh", str(LIBRARY))
    return text.replace(WRITTEN_IN, str(folder)).replace("lib/python3.11", dummies.LIB)


def test_a_run_folder_is_found_and_reported(tmp_path):
    shutil.copytree(SAMPLES / "run-folder", tmp_path / "outputs/runs/sample")
    report = ezpz("report", "1", cwd=tmp_path).stdout
    assert "ranks     4 on node001, node002\n" in report
    assert "state     ended with status 7\n" in report
    assert "logs      4 files" in report
    assert report.count("ezpz: first failure: rank 3 on node002: exit code 7\n") == 2


def test_a_metrics_folder_is_plotted(tmp_path):
    shown = ezpz("plot", SAMPLES / "metrics-folder", "--out", "plots", cwd=tmp_path).stdout
    assert re.search(r"(?m)^loss .*0\.8333", shown), shown  # the last mean of the two ranks
    assert list((tmp_path / "plots").rglob("loss.png"))


def test_a_machine_table_is_read(tmp_path):
    env = {"EZPZ_MACHINES": SAMPLES / "machines.yaml"}
    shown = ezpz("machines", "show", "polaris", cwd=tmp_path, env=env).stdout
    assert f"# gpus_per_node: from {SAMPLES}/machines.yaml" in shown


def test_a_venv_marker_is_trusted_by_the_shell_and_read_by_the_installer(tmp_path):
    world, project = dummies.world(tmp_path / "world"), tmp_path / "project"
    project.mkdir()
    variables = [f"HOME={tmp_path}/home", f"PATH={world}/base/bin:/usr/bin:/bin", "PIP_NO_INDEX=1"]
    variables += ["PIP_CONFIG_FILE=/dev/null", f"PIP_FIND_LINKS={world}/wheels"]

    def shell(library, script):
        return run(["env", "-i", *variables, "bash", "-c", f"source {library}; {script}"], project)

    shell(world / "dist/ezpz.sh", "ezpz_setup_python")
    marker, installed = project / ".venv/.ezpz-venv", dummies.site(project / ".venv")
    stored = relocated("venv-marker", tmp_path)
    marker.write_text(stored)
    shell(installed / "ezpz/bin/utils.sh", "ezpz_setup_python")
    assert marker.read_text() == stored
    shell(installed / "ezpz/bin/utils.sh", "ezpz_install demo")
    assert (installed / "demo").is_dir() and "owner=ezpz\n" in marker.read_text()


def saved_job(name, folder):
    """Recreate what the job script refers to, and return the script's path."""
    project, script = folder / "project", relocated(name, folder)
    venv.create(project / ".venv")
    (project / ".venv/bin/ezpz-env").symlink_to(Path(sys.executable).with_name("ezpz-env"))
    variables = Path(re.search(r"source (\S+\.env)", script)[1])
    variables.parent.mkdir(parents=True)
    variables.write_text("export GREETING=hello\n")
    (folder / "modules/gcc").mkdir(parents=True)
    (folder / "modules/gcc/12").write_text("#%Module\nsetenv COMPILER gcc12\n")
    (project / "job.sh").write_text(
        'echo "$GREETING $RANK $COMPILER ${CONDA_PREFIX##*/} ${VIRTUAL_ENV##*/}"'
    )
    (folder / "job").write_text(script)
    return folder / "job"


EXPECTED_LINES = {f"hello {rank} gcc12 conda .venv" for rank in (0, 1)}


@pytest.mark.lab
@pytest.mark.needs("/usr/share/lmod/lmod/libexec/lmod")
def test_a_saved_slurm_script_runs(tmp_path):
    output = lab(f"lab-batch {saved_job('slurm-job.txt', tmp_path)}", tmp_path, nodes=1).stdout
    assert set(output.splitlines()) >= EXPECTED_LINES, output


@pytest.mark.needs("/usr/share/lmod/lmod/libexec/lmod")
def test_a_saved_pbs_script_runs(tmp_path):
    script = saved_job("pbs-job.txt", tmp_path)
    (tmp_path / "nodes").write_text(run(["uname", "-n"], tmp_path).stdout * 2)
    run(["bash", script], tmp_path, {"PBS_JOBID": "7.login", "PBS_NODEFILE": tmp_path / "nodes"})
    output = (tmp_path / "project/sh-7.log").read_text()
    assert set(output.splitlines()) >= {*EXPECTED_LINES, "ezpz: job 7 ended with status 0"}, output
