"""The log's format, the plots, and `ezpz plot`."""

import json
import math
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
from matplotlib.image import imread

from ezpz.cli.plot import register
from ezpz.errors import EzpzError
from ezpz.history import History
from ezpz.history.render import curves, plots, png_plot, report, text_plot
from ezpz.history.storage import jsonl
from ezpz.history.storage.table import Series
from support import run

# Later releases must load this file as it is.
SAMPLE = Path(__file__).with_name("version-1.jsonl")


def series(mean, spread=0.0):
    mean = np.array(mean, dtype=float)
    ones = np.ones(len(mean))
    x = np.arange(len(mean), dtype=float)
    return Series("m", "step", x, mean, mean - spread, mean + spread, 0 * ones, 4 * ones, ones)


def plot(capsys, *args):
    app = typer.Typer()
    register(app)
    app([*map(str, args)], standalone_mode=False)
    return capsys.readouterr().out


def test_the_sample_of_version_1_loads_whole():
    first, second = jsonl.load(SAMPLE)
    np.testing.assert_equal(
        first.own(),
        {
            "iter": [0, 1, 2],
            "loss": [1.0, 0.5, math.nan],
            "note": ["warm", "NaN?"],
            "grad": [[0.5, -math.inf]],
        },
    )
    statistics = first.statistics()
    np.testing.assert_equal(
        [statistics[f"loss/{what}"] for what in ("mean", "min", "max", "std", "ranks", "max_rank")],
        [[2, 1, np.nan], [1, 0.5, np.nan], [3, 1.5, np.nan], [1, 0.5, np.nan], [2] * 3, [1, 1, 0]],
    )
    assert statistics["grad[1]/min"] == [-math.inf] and statistics["extra/ranks"] == [1]
    assert first.series()["loss"].x.tolist() == [0, 1, 2]
    assert (second.own(), second.statistics()) == ({"loss": [0.25]}, {})


def test_what_is_written_today_has_the_samples_fields():
    history = History(outdir="out")
    history.update({"iter": 0, "loss": 1.0})
    history.finalize(plot=False)
    now = json.loads(Path("out/metrics.jsonl").read_text())
    then = json.loads(SAMPLE.read_text().splitlines()[0])
    assert now.keys() >= then.keys() and now["aggregated"].keys() >= then["aggregated"].keys()


def test_a_file_cut_anywhere_gives_its_whole_lines_in_silence(capsys):
    first, second = SAMPLE.read_bytes().splitlines(keepends=True)[:2]
    for cut in range(len(second) - 1):
        Path("cut.jsonl").write_bytes(first + second[:cut])
        assert jsonl.load(Path("cut.jsonl"))[0].own()["loss"] == [1.0]
    assert capsys.readouterr().err == ""


def test_a_file_that_went_through_windows_loads():
    Path("saved.jsonl").write_text(SAMPLE.read_text() + "\n", "utf-8-sig", newline="\r\n")
    assert jsonl.load(Path("saved.jsonl"))[0].own()["iter"] == [0, 1, 2]


def test_finalize_draws_every_metric_inside_its_folder(tmp_path, capsys):
    names = [
        "train/loss",
        "train_loss",
        "Train_Loss",
        "../../x",
        "$\\bad{$ 損失\033[2J" + "x" * 300,
    ]
    history = History(outdir="deep/out")
    for step in range(3):
        history.update({"iter": step, **dict.fromkeys(names, step)})
    history.finalize()
    shown = capsys.readouterr()
    assert "train/loss by step" in shown.out and "\033" not in shown.out
    assert shown.err == f"ezpz: History: saved in {tmp_path}/deep/out\n"
    pictures, texts = (sorted(tmp_path.rglob(pattern)) for pattern in ("*.png", "*.txt"))
    assert {path.parent for path in pictures} == {tmp_path / "deep/out/plots/mplot"}
    assert len(pictures) == len(texts) == len(names)
    assert texts[0].parent == tmp_path / "deep/out/plots/tplot"
    report = Path("deep/out/report.md").read_text()
    assert "## Plots: train\n\n![train/loss](plots/mplot/train_loss.png)" in report


def test_a_picture_shows_the_band_only_where_ranks_differ():
    def band_pixels(spread):
        png_plot.draw("m", {"run": series(range(50), spread)}, Path("m.png"))
        shade = 0.8 + 0.2 * np.array([0x0B, 0x6F, 0xB8]) / 255
        return (abs(imread("m.png")[..., :3] - shade).max(axis=2) < 0.01).sum()

    assert band_pixels(0) < 1000 and band_pixels(5) > 20_000


AWKWARD = {
    "one point": [1],
    "constant": [0, 0, 0],
    "nothing finite": [math.nan, math.inf],
    "huge": [1e308, -1e308, 1e140],
    "tiny": [1e-320, 2e-320, 0],
    "narrow": [1e9, 1e9 + 1e-4],
    "steep": [1e6, 10, 1, 0.1, 0.01],
}


@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_numbers_are_drawn(kind):
    runs = {"run": series(AWKWARD[kind])}
    text = text_plot.draw("m", runs)
    assert ("┤" in text) == (kind != "nothing finite")
    assert ("log scale" in text) == (kind == "steep")
    png_plot.draw("m", runs, Path("m.png"))
    assert imread("m.png").std() > 0


@pytest.mark.parametrize(
    "values, ticks",
    [
        ([0.0787, 2.09, 3.41], "3 2 1"),
        ([20.8, 0.0909, 0.05, 0.00787], "10 1 0.1 0.01"),
        ([40, 2, 1.5, 0.9], "20 10 5 2 1"),
    ],
)
def test_the_ticks_are_round_numbers(values, ticks):
    lines = text_plot.draw("m", {"run": series(values)}).splitlines()
    assert [line.split("┤")[0].strip() for line in lines if "┤" in line] == ticks.split()


@pytest.mark.parametrize("ranks, steps", [(2, 30), (8, 200), (512, 1000)])
def test_a_straggler_is_named_and_noise_is_not(ranks, steps):
    def named(times):
        figures = times.mean(0), times.min(0), times.max(0), times.std(0), np.full(steps, ranks)
        timing = Series("dt", "step", np.arange(steps), *figures, times.argmax(0))
        return [line[1] for line in report.slowest([timing], {})[1:]]

    noise = np.random.default_rng(0).normal(1, 0.05, (ranks, steps))
    steady, stalled = noise.copy(), noise.copy()
    steady[1] *= 1.25
    stalled[1, 7] += steps / 4
    assert (named(noise), named(steady), named(stalled)) == ([], ["1"], ["1"])


def test_ezpz_plot_alone_draws_outputs_under_the_scripts_name(capsys):
    Path("outputs/train/today").mkdir(parents=True)
    Path("outputs/train/today/metrics.jsonl").write_text(SAMPLE.read_text().splitlines()[0] + "\n")
    assert "\ntrain/today\nmetric " in plot(capsys)


def test_thinning_keeps_a_single_spike():
    curve = curves.thin(series([0] * 50_000 + [9] + [0] * 50_000), 100)
    assert len(curve.x) == 100 and curve.high.max() == 9


def test_colour_is_for_terminals(monkeypatch, capsys):
    drawn = plots.overlay({"run": [series([1, 2])]})
    for variable, coloured in ("OTHER", False), ("EZPZ_COLOR", True), ("NO_COLOR", False):
        monkeypatch.setenv(variable, "1")
        plots.show(drawn)
        assert ("\033[" in capsys.readouterr().out) == coloured


def test_another_major_version_of_plotext_is_named(monkeypatch):
    monkeypatch.setattr("plotext.__version__", "5.3.2")
    with pytest.raises(EzpzError, match=r"this is 5\.3\.2\n  fix: ezpz_install 'plotext==6"):
        text_plot.draw("loss", {"run": series([1, 2])})


def test_ezpz_plot_draws_with_plotext_and_without_torch(tmp_path):
    history = History(outdir="out")
    for step in range(101):
        history.update({"step": step, "loss": 100 - step})
    history.finalize(plot=False)
    source = """if True:
        import atexit, sys, ezpz.cli
        atexit.register(lambda: print("torch" in sys.modules))
        ezpz.cli.main(["plot", "out"])
    """
    lines = run([sys.executable, "-c", source], tmp_path, {"COLUMNS": 60}).stdout.splitlines()
    title, top, *canvas, _, steps = lines[: text_plot.HEIGHT + 1]
    assert title.startswith("loss by step") and len(top) == 60 and lines[-1] == "False"
    assert canvas[0].startswith("100┤") and steps.split() == ["0", "20", "40", "60", "80", "100"]
    starts = [len(line[4:]) - len(line[4:].lstrip()) for line in canvas]
    assert starts == sorted(set(starts)) and starts[0] == 0 and starts[-1] > 45


def test_ezpz_plot_lays_runs_over_each_other(capsys):
    for name, slope in ("fast", 2), ("slow", 1):
        history = History(outdir=f"runs/{name}")
        for step in range(20):
            history.update({"train/loss": -slope * step, "lr": 1})
        history.finalize(plot=False)
    text = plot(capsys, "runs", "-m", "train/*", "--warmup", 5, "--out", "both")
    assert "train/loss by update\n  ● fast\n  x slow\n" in text
    assert text.count("●") > 20 and text.count("x") > 20 and "lr" not in text.split()
    assert "train/loss 15 1 -38 -24 -38 -10 0" in " ".join(text.split())
    assert sorted(path.name for path in Path("both").glob("[!.]*")) == [
        "train_loss.png",
        "train_loss.txt",
    ]


@pytest.mark.parametrize("runs", [1, 3, 12])
def test_a_legend_lies_below_the_curves_and_inside_the_picture(runs, capsys, monkeypatch):
    from matplotlib.figure import Figure

    for number in range(runs):
        history = History(outdir=f"runs/{'long-name-' * 4}{number}")
        for step in range(8):
            history.update({"loss": (step + number) % 3})
        history.finalize(plot=False)
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    plot(capsys, "runs", "--out", "out")
    (figure,) = figures
    figure.draw_without_rendering()
    (axes,) = figure.axes
    legend = axes.get_legend().get_window_extent()
    assert 0 <= legend.y0 < legend.y1 < axes.xaxis.label.get_window_extent().y0
    assert 0 <= legend.x0 < legend.x1 <= figure.bbox.x1


@pytest.mark.parametrize("name", ["loss.png", "loss.txt"])
def test_ezpz_plot_replaces_only_what_it_saved(name, capsys):
    file = Path("out", name)
    plot(capsys, SAMPLE, "--out", "out")
    earlier = file.read_bytes()
    plot(capsys, SAMPLE, "--out", "out", "--warmup", 1)
    assert file.read_bytes() != earlier
    file.write_text("mine")
    with pytest.raises(EzpzError, match=f"{name} exists"):
        plot(capsys, SAMPLE, "--out", "out")
    assert file.read_text() == "mine"


@pytest.mark.parametrize(
    "args, cause",
    [
        (["gone"], "gone does not exist"),
        (["folder"], "there is no metrics.jsonl in or under folder"),
        (["other.jsonl"], "other.jsonl is not a History log"),
        (["model.bin"], "model.bin is not a History log: a line is past 67,108,864 characters"),
        (["empty.jsonl"], "there are no numbers to draw"),
        (["newer.jsonl"], "has format version 2, and this ezpz reads up to 1"),
        (["good.jsonl", "-m", "los"], "no metric matches 'los'\n  fix: choose from loss"),
        (["good.jsonl", "--out", "empty.jsonl"], "File exists"),
    ],
)
def test_ezpz_plot_says_what_is_wrong(args, cause, capsys):
    Path("folder").mkdir()
    Path("other.jsonl").write_text('{"text": "a data set"}\n')
    Path("empty.jsonl").touch()
    with open("model.bin", "w") as file:
        file.truncate(1 << 40)
    Path("newer.jsonl").write_text('{"version": 2}\n')
    shutil.copy(SAMPLE, "good.jsonl")
    with pytest.raises(EzpzError, match=cause) as caught:
        plot(capsys, *args)
    assert caught.value.fix


def test_a_users_first_plot_logs_nothing_about_fonts(tmp_path):
    program = "import ezpz; ezpz.get_logger(); h = ezpz.History(); h.update({'a': 1}); h.finalize()"
    done = run([sys.executable, "-c", program], tmp_path, {"MPLCONFIGDIR": tmp_path / "fonts"})
    assert list(tmp_path.glob("fonts/fontlist*")) and "font" not in done.stderr
