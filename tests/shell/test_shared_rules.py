"""Rules that both the shell library and Python know: one table of examples tests both.

Host files and node lists are compared in test_readers.py, on generated input.
"""

import re

import pytest

from ezpz.cluster.hosts import host_key
from ezpz.cluster.launchers import LAUNCHERS, RANK_VARIABLES
from ezpz.cluster.master import PORTS, address_of
from ezpz.cluster.slurm import expand_counts
from ezpz.common.messages import log_level
from ezpz.common.secrets import redact
from support import LIBRARY, ezpz, run


def shell_reply(script, *args, env=None):
    command = ["bash", "-euc", f'source "$0"; {script}; printf %s "$REPLY"', LIBRARY, *args]
    return run(command, LIBRARY.parent, env).stdout


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("x1", "x1"),
        ("X1.Site.org", "x1"),
        ("x1-hsn0.hsn.site", "x1"),
        ("x1-ib", "x1"),
        ("x1-eth12", "x1"),
        ("x1-opa0", "x1"),
        ("gpu-01", "gpu-01"),
        ("x1-ibm", "x1-ibm"),
        ("10.0.0.7", "10.0.0.7"),
    ],
)
def test_which_names_are_one_host(name, key):
    script = """_ezpz_awk 'BEGIN { print host_key(ENVIRON["name"]) }' name="$1\""""
    assert host_key(name) == shell_reply(script, name) == key


@pytest.mark.parametrize(
    ("host", "suffix", "address"),
    [
        ("x1", "", "x1"),
        ("x1", ".hsn.site", "x1.hsn.site"),
        ("x1", "-ib", "x1-ib"),
        ("x1-ib", "-ib", "x1-ib"),
        ("x1.other.site", ".hsn.site", "x1.other.site"),
        ("10.0.0.7", "-ib", "10.0.0.7"),
    ],
)
def test_the_masters_address(tmp_path, host, suffix, address):
    (tmp_path / "table").write_text(f"machines: {{m: {{master_suffix: '{suffix}'}}}}")
    env = {"EZPZ_MACHINES": tmp_path / "table", "EZPZ_MACHINE": "m"}
    script = '_ezpz_machine_load; _EZPZ_FIRST_HOST=$1; _ezpz_master_address "1(x2)"'
    assert address_of(host, suffix) == shell_reply(script, host, env=env) == address


def test_the_range_of_ports():
    source = (LIBRARY.parent / "lib/launch/unsupervised.sh").read_text()
    first, size = map(int, re.search(r"MASTER_PORT:-\D*(\d+)\D*(\d+)", source).groups())
    assert range(first, first + size) == PORTS


@pytest.mark.parametrize(
    ("text", "number"),
    [
        *[("", 20), ("debug", 10), ("Info", 20), ("WARN", 30), ("warning", 30), ("ERROR", 40)],
        *[("critical", 50), ("FATAL", 50), ("40", 40), (" 08", 8), ("verbose", 20)],
    ],
)
def test_log_levels(monkeypatch, text, number):
    monkeypatch.setenv("EZPZ_LOG_LEVEL", text)
    assert log_level() == int(shell_reply('_ezpz_level_number "$1"', text)) == number
    assert shell_reply("REPLY=$(_ezpz_info topic text 2>&1)") == (
        "ezpz: topic    text" if number <= 20 else ""
    )


@pytest.mark.parametrize(
    "url",
    [
        "https://me:hunter22@host.test/a.whl",
        "git+https://me:p@hunter22@host.test/a.git",
        "https://hunter22@host.test/a.git@main",
        "https://host.test/a.whl?X-Amz-Signature=hunter22",
    ],
)
def test_the_secrets_in_a_url(url):
    for cleaned in (redact(url), shell_reply('_ezpz_request_name "$1"', url)):
        assert "hunter22" not in cleaned and "host.test/a." in cleaned


@pytest.mark.parametrize("text", ["4", "2(x3),1", "1,12(x10),3"])
def test_counts_for_each_node(text):
    counts = expand_counts(text)
    expected = f"{len(counts)} {sum(counts)} {min(counts)} {max(counts)}"
    assert shell_reply('_ezpz_measure "$1"', text) == expected


@pytest.mark.parametrize("launcher", RANK_VARIABLES)
def test_each_launchers_rank_variable_makes_a_process_a_rank(launcher):
    names = RANK_VARIABLES[launcher]
    env = dict.fromkeys(f"{names.rank} {names.local_rank}".split(), "1")
    env |= {"SLURM_STEP_ID": 0 if launcher == "srun" else 4294967290}
    script = "REPLY=no; if _ezpz_is_rank; then REPLY=yes; fi"
    assert shell_reply(script, env=env) == "yes"
    assert shell_reply(script, env={"SLURM_STEP_ID": 4294967290}) == "no"


def test_the_launchers_that_ezpz_drives():
    assert sorted(shell_reply("REPLY=$_EZPZ_LAUNCHERS").split()) == sorted(LAUNCHERS)


@pytest.mark.parametrize("launcher", [name for name in LAUNCHERS if name != "local"])
def test_an_unsupervised_rank_reads_the_same_variables(launcher):
    names, script = RANK_VARIABLES[launcher], shell_reply('_ezpz_rank_script "$1" 2 true', launcher)
    assert f" RANK=${names.rank} LOCAL_RANK=${names.local_rank.split()[0]} " in script


@pytest.mark.parametrize(
    ("sizes", "complaint"),
    [
        ("-n 8 --nhosts 4", ""),
        ("-n 6 -ppn 2", ""),
        ("-n 2 --nhosts 4", "2 ranks cannot cover 4 nodes"),
        ("-n 5 -ppn 2", "5 ranks are not 2 on each"),
        ("-n 6 -ppn 2 --nhosts 2", "6 ranks are not 2 on each"),
    ],
)
def test_submit_accepts_the_sizes_that_the_launch_will(tmp_path, sizes, complaint):
    job = {"SLURM_JOB_ID": 1, "SLURM_JOB_NODELIST": "n[1-4]", "SLURM_TASKS_PER_NODE": "1(x4)"}
    words = ["--dry-run", *sizes.split(), "true"]
    for done in (
        ezpz("launch", *words, cwd=tmp_path, env=job | {"SLURMD_NODENAME": "n1"}, check=False),
        ezpz("submit", "--scheduler=slurm", "-q", "debug", *words, cwd=tmp_path, check=False),
    ):
        assert done.returncode == (1 if complaint else 0) and complaint in done.stderr
