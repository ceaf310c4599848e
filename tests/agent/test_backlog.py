"""How output that piled up during a cut reaches the launcher, on a made-up clock."""

from types import SimpleNamespace

import pytest

from ezpz.agent import output as module
from ezpz.agent.link import NEVER, Link
from ezpz.cluster.launchers import LAUNCHERS
from ezpz.protocol.messages import OUTPUT

LINES = "".join(f"line {number} {'x' * (number * 37 % 200)}\n" for number in range(300))


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def cut_off(launcher, text):
    link = Link([], 0, "secret", 0, OUTPUT)
    output = module.Output(link, label=False, paces_backlog=LAUNCHERS[launcher].mixes_bursts)
    output.write(0, 1, text.encode())
    output.use_launcher()
    return output


def flushed(output, capfd, in_a_hurry=False):
    output.flush(in_a_hurry)
    return capfd.readouterr().out


@pytest.mark.parametrize("text", [LINES, "y" * 3000 + "\n" + LINES], ids=["short", "long"])
def test_open_mpi_gets_a_backlog_in_whole_lines_that_it_reads_at_once(clock, capfd, text):
    output = cut_off("openmpi", text)
    bursts = [flushed(output, capfd)]
    while output.due != NEVER:
        assert (flushed(output, capfd), output.waiting_stream) == ("", None)
        clock.now = output.due
        bursts.append(flushed(output, capfd))
    assert "".join(bursts) == text
    assert all(burst.endswith("\n") and len(burst) < 4096 for burst in bursts)


def test_output_after_the_backlog_is_not_paced(clock, capfd):
    output = cut_off("openmpi", "one line\n")
    assert flushed(output, capfd) == "one line\n"
    output.write(0, 1, LINES.encode())
    assert flushed(output, capfd) == LINES


@pytest.mark.parametrize(("later", "in_a_hurry"), [(0, True), (module.LONGEST_PACING, False)])
def test_a_signal_or_the_time_limit_ends_the_pacing(clock, capfd, later, in_a_hurry):
    output = cut_off("openmpi", LINES)
    first = flushed(output, capfd)
    assert first != LINES
    clock.now += later
    assert (first + flushed(output, capfd, in_a_hurry), output.due) == (LINES, NEVER)


def test_srun_gets_a_backlog_at_once_as_it_may_kill_the_agent_without_warning(clock, capfd):
    assert flushed(cut_off("srun", LINES), capfd) == LINES
