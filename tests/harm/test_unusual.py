import pytest

from harm.comparison import Program, differences, run_program

SHORT = [
    "descriptors_are_reused",
    "queued_job_launches_ranks",
    "signals_its_own_group",
    "waits_for_everything",
]
BARE_RUN = {
    "status": "0\n",
    "stdout": "0: a\n1: b\n0: \n0: c\n",
    "stderr": "1: careful\nsrun: a message\n",
    "files/model": "weights\n",
}
SAME_UNDER_EZPZ = {
    **BARE_RUN,
    "stdout": "[1] b\n[0] a\n\n[0] c\n",
    "stderr": "ezpz: warning: rank 1 is late\n  where in a barrier\n[1] careful\n",
}
CHANGES = {
    "status": {"status": "1\n"},
    "lost line": {"stdout": "[1] b\n[0] a\n\n"},
    "lost empty line": {"stdout": "[1] b\n[0] a\n[0] c\n"},
    "order": {"stdout": "[1] b\n[0] c\n\n[0] a\n"},
    "rank": {"stdout": "[0] b\n[0] a\n\n[1] c\n"},
    "message on stdout": {"stdout": "[1] b\n[0] a\n\n[0] c\nezpz: a message\n"},
    "lost stderr": {"stderr": ""},
    "claim of failure": {"stderr": "[1] careful\nezpz: first failure: rank 1 on node002: x\n"},
    "our own traceback": {"stderr": "[1] careful\nTraceback (most recent call last):\n"},
    "cut file": {"files/model": "wei"},
    "lost file": {"files/model": None},
    "new empty file": {"files/core": ""},
}


def write_run(folder, texts):
    (folder / "files").mkdir(parents=True)
    for name, text in texts.items():
        if text is not None:
            (folder / name).write_text(text)
    return folder


@pytest.mark.lab
@pytest.mark.parametrize("name", SHORT)
def test_an_unusual_program_gives_the_results_of_its_bare_run(tmp_path, name):
    assert not run_program(tmp_path, Program(f"unusual/{name}")).problems


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_the_comparison_notices_another_status_output_or_file(tmp_path, change):
    bare = write_run(tmp_path / "bare", BARE_RUN)
    assert not list(differences(bare, write_run(tmp_path / "same", SAME_UNDER_EZPZ)))
    assert list(differences(bare, write_run(tmp_path / "other", {**SAME_UNDER_EZPZ, **change})))


def test_a_program_that_fails_alike_in_both_runs_does_not_pass(tmp_path):
    failed = write_run(tmp_path, {**BARE_RUN, "status": "1\n"})
    assert list(differences(failed, failed))
