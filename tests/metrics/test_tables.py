"""Metrics from files that a program is still writing."""

import json

import pytest

from ezpz.metrics.names import higher_is_better
from ezpz.metrics.series import Metrics
from ezpz.metrics.tables import MetricsFile


class Follower:
    def __init__(self, path, start=0):
        self.metrics = Metrics()
        self.table = MetricsFile(str(path), start, 0, self.metrics)

    def read(self):
        while self.table.read():
            pass
        named = self.metrics.by_name().items()
        return {name: [point[2:] for point in each.points()] for name, (_, each) in named}


@pytest.mark.parametrize(
    "text",
    [
        'step,lr,loss,note\n1,0.1,2.5,a\n2,0.1,1.5,"b,c"\n3,0.1,0.',
        "\ufeffstep; lr; loss\r\n1; 0.1; 2.5\r\n2; 0.1; 1.5\r\n",
        "step\tloss\n1\ttensor(2.5)\nstep\tloss\n2\t1.5\n7\n",
    ],
)
def test_a_csv_file_gives_its_whole_rows_and_no_settings(tmp_path, text):
    (path := tmp_path / "a.csv").write_text(text, newline="")
    assert Follower(path).read() == {"loss": [(1, 2.5), (2, 1.5)]}


def test_an_earlier_runs_rows_are_left_out_and_a_rewritten_file_is_read_anew(tmp_path):
    (path := tmp_path / "a.csv").write_text(old := "step,loss\n9,0.1\n")
    follower = Follower(path, len(old))
    path.write_text(old + "1,3\n")
    assert follower.read() == {"loss": [(1, 3)]}
    path.write_text("val/acc,step,loss\n,1,3\n0.5,1,\n,2,2\n")
    assert follower.read() == {"loss": [(1, 3), (2, 2)], "val/acc": [(1, 0.5)]}


def test_json_lines_keep_training_and_evaluation_apart(tmp_path):
    rows = [
        {"config": {"loss": 7}, "step": 0},
        {"loss": 2.5, "mode": "opt", "step": 1, "ok": True},
        {"loss": 3.5, "mode": "eval", "step": 1, "per_class": [1, 2]},
        {"loss": 4.5, "mode": "eval", "step": 1, "head": "b"},
        {"step": 2, "test": {"f1": 0.5}},
    ]
    (path := tmp_path / "results.txt").write_text(
        "a heading\n" + "".join(json.dumps(row) + "\n" for row in rows)
    )
    assert Follower(path).read() == {
        "loss": [(1, 2.5)],
        "eval/loss": [(1, 3.5)],
        "eval/b/loss": [(1, 4.5)],
        "test/f1": [(2, 0.5)],
    }


def test_a_table_of_samples_holds_no_metrics(tmp_path):
    (path := tmp_path / "predictions.csv").write_text("id,score,loss\n1,0.5,0.1\n2,0.7,0.2\n")
    assert Follower(path).read() == {}


def test_tensorboards_scalars_are_read_up_to_a_cut_record(tmp_path):
    import torch
    from torch.utils.tensorboard import SummaryWriter

    (tmp_path / "train").mkdir()
    with SummaryWriter(tmp_path / "val") as writer:
        writer.add_scalar("loss", 2.5, 0)
        writer.add_histogram("weights", torch.rand(100), 1)
        writer.add_text("note", "x" * 200_000, 1)
        writer.add_scalar("loss", 0.1, 2**40, new_style=True, double_precision=True)
        writer.add_scalar("SPS", 0.5, 3, new_style=True)
    (path,) = (tmp_path / "val").iterdir()
    whole, follower = path.read_bytes(), Follower(path)
    path.write_bytes(whole[:-5])
    assert follower.read() == {"val/loss": [(0, 2.5), (2**40, 0.1)]}
    path.write_bytes(whole)
    assert follower.read()["val/SPS"] == [(3, 0.5)]


def test_a_reader_that_is_far_behind_still_gets_the_last_row(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "step,loss\n" + "".join(f"{n},{n}.5\n" for n in range(50_000))
    )
    follower = Follower(path)
    follower.table.read(only_the_end=True)
    points = follower.read()["loss"]
    assert follower.table.has_skipped and points[0][0] > 40_000 and points[-1][0] == 49_999
    assert all(value == step + 0.5 for step, value in points)


def test_the_best_value_of_a_gain_is_its_highest():
    gains = ["val/acc", "Acc@1", "eval_top5", "rollout/ep_rew_mean", "episodic_return", "mAP"]
    costs = ["loss", "val/reward_loss", "top1_error", "rmse_f", "time_ms"]
    assert list(filter(higher_is_better, gains + costs)) == gains
