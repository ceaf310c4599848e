"""Which printed numbers are metrics. The lines imitate the ways in which real programs log."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ezpz.metrics.printed import Printed
from ezpz.metrics.series import MOST_METRICS, MOST_POINTS, Metrics
from ezpz.metrics.shapes import NUMBER

BAR = "{}{:3}%|###   | {}/{} [00:09<00:09, 50.00it/s{}]"


def bar(title, done, total, postfix=""):
    return BAR.format(
        title and f"{title}: ", 100 * done // total, done, total, postfix and f", {postfix}"
    )


def read(*lines):
    metrics = Metrics()
    printed = Printed(metrics)
    for line in lines:
        printed.read(*((line, 0) if isinstance(line, str) else line))
    return {name: series for name, (_, series) in metrics.by_name().items()}, printed


def values(*lines):
    return {name: [point[3] for point in each.points()] for name, each in read(*lines)[0].items()}


# Each has a step, then a loss, then another number that changes.
@pytest.mark.parametrize(
    ("form", "names"),
    [
        ("iter {}: loss {}, time {}ms, mfu -100.00%", "loss time_ms"),
        ("step {}: train loss {}, val loss {}", "train_loss val_loss"),
        ("step={} loss={} grad_norm={} batch_size=32 lr=1e-3", "loss grad_norm"),
        ("{{'step': {}, 'loss': {}, 'grad_norm': {}}}", "loss grad_norm"),
        ("{{'epoch': '0.{}', 'eval_loss': '{}', 'eval_f1': '{}'}}", "eval_loss eval_f1"),
        ('{{"iter": {}, "loss": {}, "acc@1": {}, "mode": "val"}}', "val_loss val_acc@1"),
        ("[rank0]:[x] 2026-01-02 03:04:05,678 - root - INFO - \x1b[31mstep: {:3}  \x1b[32mloss: {}  memory: {}GiB(1.5%)\x1b[39m", "loss memory_gib"),
        (" iteration {:5}/ 1000 | lm loss: {:E} | grad norm: {} | loss scale: 1.0 |", "lm_loss grad_norm"),
        ("Train Epoch: {} [640/60000 (1%)]\tLoss: {}\tTop-1: {}%", "loss top-1"),
        ("| end of epoch {} | valid loss {} | valid ppl {} | 12/40 batches", "valid_loss valid_ppl"),
        ("Epoch [{}/30], Step [5/600], Loss: {}, Accuracy: {} %", "loss accuracy"),
        ("12:00:01 INFO: Epoch {}: head: Default, loss={}, RMSE_F=  {} meV / A", "loss rmse_f_mev"),
        ("Epoch: [{}]  [ 10/100]  eta: 0:01:02  loss: {} (66.1)  class_error: {}", "loss class_error"),
        ("(step={:07}) Train Loss: {}, Train Steps/Sec: {}", "train_loss train_steps/sec"),
        ("global_step={}, episodic_return=[{}] kl {}", "episodic_return kl"),
        ("step {} loss tensor({}, grad_fn=<MseLoss0>) acc np.float64({})", "loss acc"),
        ("node07 worker step {} policy loss={} value loss={}", "policy_loss value_loss"),
        ("Train: {} [  5/6 (100%)]  Loss: {} ( 2.1)  Acc@5: {}", "loss acc@5"),
        ("Eval num_timesteps={}, episode_reward={} +/- 0.1, len: {}", "eval_episode_reward eval_len"),
        ("epoch {} val loss {} acc {}", "val_loss val_acc"),
        ("{}/10 [=====] - 2ms/step - loss: {} - accuracy: {}", "loss accuracy"),
        ("I1231 12:00:00.123 4567 train.py:88] it {} train/loss={} train/acc={}", "train/loss train/acc"),
    ],
)  # fmt: skip
def test_a_logs_metrics_are_read_and_nothing_else(form, names):
    losses, others = [3.5, 2.25, 2.5], [0.5, 0.75, 0.625]
    lines = map(form.format, (1, 2, 3), losses, others)
    assert values(*lines) == dict(zip(names.split(), (losses, others), strict=True))


@pytest.mark.parametrize(
    "form",
    [
        "Namespace(epoch={0}, lr=0.{0}, loss=0.{0})",
        "config: {{'step': {0}, 'loss': 0.{0}}}",
        "+ python train.py --epoch {0} --loss 0.{0}",
        "Overriding: loss = 0.{0}",
        "  (loss): L1Loss(loss_weight=0.{0})",
        "loss_weight: 0.{0}",
        "Test: [{0}/10]  Loss: 0.{0} ( 2.1)",
        '      "loss": 0.{0},',
        "wrote ckpt/epoch={0}-step={0}00-val_loss=0.{0}.ckpt",
        "see runs/step={0}/loss=0.{0}",
        "best model: best_loss_0.{0}.pt",
        "Loaded a checkpoint (epoch {0}, loss 0.{0})",
        "val_loss did not improve from 0.{0}",
        "Test accuracy: {0}/10000",
        "losses at step 4: loss=[0.{0}, 0.2]",
        "step {0} torch 2.{0}.1 date 2026-0{0}-01 at 12:0{0}:00 rank {0} seed {0}",
        "retrying after error 50{0}",
        "eval_interval = {0}00",
        "layer {0}: dropout=0.{0}",
        bar("Validation", 5, 10, "loss=0.{0}"),
        bar("Loading weights", 5, 10, "step={0}"),
    ],
)
def test_settings_paths_prose_and_other_bars_are_no_metrics(form):
    assert values(*map(form.format, (1, 2, 3, 4))) == {}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("loss 3.4", {"loss": [3.4]}),
        ("2026-01-02 INFO trainer loss=3.4", {"loss": [3.4]}),
        ("lr=0.1 batch_size=32 val_loss=0.25", {"val_loss": [0.25]}),
        ("Test accuracy: 93 %", {"test_accuracy": [93]}),
        ("Final loss: 1,234.5.", {"final_loss": [1234.5]}),
        ("loss 0.5 on the validation set", {"validation_loss": [0.5]}),
        ("{'z_loss': 0.0001, 'precision': 16, 'target_accuracy': 0.9}", {}),
        ("  loss: 0.5", {}),
    ],
)
def test_what_is_printed_once_must_be_plainly_a_result(line, expected):
    assert values(line) == expected


def test_one_name_in_two_kinds_of_line_is_never_one_curve():
    steps = [f"step {step} loss {3 - step}" for step in (1, 2)]
    assert values("loss: 0.01", *steps, "epoch 1 loss 1.5") == {"loss": [2, 1], "epoch_loss": [1.5]}
    lines = [
        f"[{net}] step {n} loss {n * k}" for n in (1, 2) for net, k in (("gen", 1), ("disc", 5))
    ]
    assert values(*lines) == {"loss": [1, 2], "disc_loss": [5, 10]}
    lines = [f"Epoch {n}: head: {h}, loss={n * k}" for n in (1, 2) for h, k in (("a", 1), ("b", 5))]
    assert values(*lines) == {"loss": [1, 2], "b_loss": [5, 10]}
    assert values("step 1 time 950ms", "step 2 time 970ms", "step 3 time 1.2s") == {
        "time_ms": [950, 970]
    }


def test_a_metric_is_the_lowest_ranks_that_prints_it():
    lines = [(f"step {n} loss {n + rank / 10}", rank) for n in (1, 2) for rank in (2, 0, 1)]
    assert values(*lines, ("step 2 ppl 7", 3)) == {"loss": [1, 2], "ppl": [7]}
    behind_torchrun = [f"[rank{rank}]: {line}" for line, rank in lines]
    assert values(*behind_torchrun) == {"loss": [1, 2]}


def test_a_bars_postfix_counts_once_for_each_value():
    draws = [
        (0, "loss=nan"),
        (1, "loss=3, v_num=0"),
        (2, "loss=3, v_num=1"),
        (3, "loss=2, val/acc=0.5"),
    ]
    found, _ = read(bar("Epochs", 0, 4), *(bar("Epoch 1", n, 9, postfix) for n, postfix in draws))
    assert {name: each.points() for name, each in found.items()} == {
        "loss": [(0, 1, 1, 3), (1, 1, 3, 2)],
        "val/acc": [(0, 1, 3, 0.5)],
    }


@pytest.mark.parametrize(
    "other",
    [
        bar("Writing model shards", 1, 1),
        bar("Map", 7, 70),
        bar("", 3, 13),
        "Eval iter 3/10",
        "max iter 9",
        "Best score: 0.5 (step 3)",
    ],
)
def test_the_step_is_the_trainings(other):
    _, printed = read(bar("", 50, 50), bar("", 0, 1000), bar("", 500, 1000), other)
    assert printed.counted.last[2] == 500


def test_memory_is_bounded_and_the_extremes_stay_exact():
    losses = [1 + step % 7 for step in range(3 * MOST_POINTS)]
    losses[1001], losses[2003], losses[3001] = 0.25, 99, math.nan
    wide = " ".join(f"m{name}_x={{0}}" for name in range(2 * MOST_METRICS))
    lines = [f"step {step} loss {loss}" for step, loss in enumerate(losses)]
    found, _ = read(*(f"step {n} {wide.format(n)}" for n in (1, 2)), *lines)
    points = found["loss"].points()
    assert len(found) <= MOST_METRICS and MOST_POINTS / 2 <= len(points) <= MOST_POINTS
    assert {1001, 2003, 3001, len(losses) - 1} <= {step for _, _, step, _ in points}
    assert all(value == losses[step] or step == 3001 for _, _, step, value in points)


WORDS = [
    "step ",
    "epoch=",
    "loss ",
    "val ",
    "rank ",
    "nan",
    "inf",
    "1e999",
    "7",
    "0.5",
    "1,000",
    *" =:/[]'-.",
]


@given(st.lists(st.lists(st.sampled_from([*WORDS, bar("", 1, 2)])).map("".join), max_size=5))
def test_any_text_gives_only_numbers_that_it_holds(lines):
    held = {repr(float(each.replace(",", ""))) for line in lines for each in NUMBER.findall(line)}
    assert {repr(value) for found in values(*lines).values() for value in found} <= held
