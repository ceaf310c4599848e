"""Four real ranks on two Slurm nodes, against NumPy on the same numbers."""

import json
import runpy
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from ezpz.history.storage import jsonl
from support import FIRST_JOB, lab

pytestmark = pytest.mark.lab

PROGRAM = Path(__file__).with_name("patterns.py")
number, STEPS = (runpy.run_path(str(PROGRAM))[name] for name in ("number", "STEPS"))
ALL = range(4)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    (folder / "job.sh").write_text(
        f'run() {{ ezpz launch -n 4 -ppn 2 --preload=$2 -- python {PROGRAM} "$1"; }}\n'
        "run with_setup torch._dynamo && run without_setup torch && run own_group torch"
    )
    done = lab("salloc -N2 bash job.sh", folder, timeout=400)
    (folder / "output").write_text(done.stdout + done.stderr)
    return folder


def numbers(key, ranks_at=lambda step: ALL, steps=range(STEPS)):
    return [[number(key, rank, step) for rank in ranks_at(step)] for step in steps]


def with_evaluation():
    for step, values in enumerate(numbers("loss")):
        yield from [[100 + step]] * (step % 4 == 0)
        yield values


UNEVEN = numbers("loss", lambda step: [r for r in ALL if step < 9 + 2 * r], range(15))
SKIPPED = numbers("loss", lambda step: [rank for rank in ALL if step % 4 != rank])
EVALUATED = numbers("eval/loss", lambda step: [0], range(0, STEPS, 4))
EXPECTED = [
    *[("any_order", key, numbers(key)) for key in ("loss", "acc", "lr")],
    ("some_ranks", "loss", numbers("loss")),
    ("some_ranks", "lr", numbers("lr", lambda step: [0])),
    ("some_ranks", "extra", numbers("extra", lambda step: [r for r in (1, 2, 3) if not step % r])),
    ("evaluation", "loss", list(with_evaluation())),
    ("evaluation", "eval/loss", EVALUATED),
    ("helper", "loss", numbers("loss")),
    ("helper", "eval/loss", EVALUATED),
    ("branches", "loss", numbers("loss")),
    ("uneven", "loss", UNEVEN),
    ("skipped_iter", "loss", SKIPPED),
    ("skipped_step", "loss", SKIPPED),
    ("epochs", "loss", numbers("loss")),
    ("uneven_epochs", "loss", numbers("loss", lambda step: range(4 - step % 4))),
    ("last_stage", "loss", numbers("loss", lambda step: [2, 3])),
    ("first", "loss", numbers("first")),
    ("second", "loss", numbers("second")),
    ("early", "loss", numbers("loss", steps=[0])),
    ("no_setup", "loss", numbers("loss")),
    ("own_group", "loss", UNEVEN),
    ("values", "grad", [[0, 2, 4, 6]]),
    ("values", "bf16", [[0.5, 1.5, 2.5, 3.5]]),
    ("values", "numpy", [[0, 1, 2, 3]]),
    ("values", "array[1]", [[0, -1, -2, -3]]),
    ("values", "nan", [[1, 1, np.nan, 1]]),
    ("values", "inf", [[1, np.inf, 1, 1]]),
]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name, key, steps", EXPECTED, ids=[f"{n}-{k}" for n, k, _ in EXPECTED])
def test_statistics_equal_numpys_in_the_log_and_in_the_program(job, name, key, steps):
    (table,) = jsonl.load(job / name / "metrics.jsonl")
    results = [table.statistics()]
    if name != "own_group":
        results.append(json.loads((job / f"{name}.json").read_text()))
    for result in results:
        assert result[f"{key}/ranks"] == [len(values) for values in steps]
        for statistic in ("mean", "min", "max", "std"):
            expected = [getattr(np, statistic)(values) for values in steps]
            np.testing.assert_allclose(result[f"{key}/{statistic}"], expected, 1e-12, 1e-14)


def test_a_tiny_spread_around_a_large_mean_is_exact(job):
    found = json.loads((job / "tiny_spread.json").read_text())["loss/std"]
    for std, draws in zip(found, numbers("loss"), strict=True):
        exact = [Fraction(1e9 + 1e-5 * draw) for draw in draws]
        variance = sum((value - sum(exact) / 4) ** 2 for value in exact) / 4
        assert std == pytest.approx(float(variance) ** 0.5, rel=1e-12, abs=0)


def test_the_report_names_the_job_and_the_rank_that_loses_most_time(job):
    report = " ".join((job / "timing/report.md").read_text().split())
    assert "| dt | 2 on node002 | 11 of 12 steps | 2 | 1.25 |" in report
    assert (
        "| ranks | 4 |" in report
        and "| nodes | 2 |" in report
        and f"| job | slurm {FIRST_JOB} |" in report
    )


def test_steps_that_cannot_be_matched_for_certain_are_reported(job):
    warning = "the steps of 'loss' may be mismatched"
    warned = {path.parent.name for path in job.glob("*/report.md") if warning in path.read_text()}
    assert warned == {"ambiguous", "uneven", "uneven_epochs"}
    assert (job / "output").read_text().count(warning) == 4  # own_group's, at exit


def test_nothing_is_missed_and_only_rank_0_writes(job):
    output = (job / "output").read_text()
    assert "incomplete" not in output and "c10d" not in output
    assert [path.name for path in (job / "outputs").iterdir()] == ["runs"]
    assert not list(job.glob("*/run-2"))
