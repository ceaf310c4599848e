"""Finding the container that grows, from another thread, as the probe does."""

import sys
import textwrap
import threading

import pytest

from ezpz.launch.agent.startup.ezpz_probe.containers import Containers

MIB = "bytes(2**20)"


def run(folder, code, monkeypatch):
    """The program calls `look()` in each step. Returns the last answer, and its globals."""
    containers, answers, main = Containers(), [], threading.get_ident()
    path = folder / "train.py"
    path.write_text(textwrap.dedent(code))

    def look():
        caller = sys._current_frames()[main].f_back
        thread = threading.Thread(target=lambda: answers.append(containers.growing(caller)))
        thread.start()
        thread.join()

    module = type(sys)("train")
    module.__file__, module.look = str(path), look
    monkeypatch.setitem(sys.modules, "train", module)
    exec(compile(path.read_text(), str(path), "exec"), vars(module))
    return answers[-1], vars(module)


def train(before, step, inside=""):
    return (
        f"{before}\ndef train():\n    small = []; {inside}\n    for step in range(4):\n"
        f"        small.append(step)\n        {step}  # here\n        look()\ntrain()\n"
    )


MODEL = f"""
class Model:
    def __init__(self): self.outputs = []
    def step(self): self.outputs.append({MIB})  # here
"""


@pytest.mark.parametrize(
    ("code", "name"),
    [
        (train("kept = []", f"kept.append({MIB})"), "kept"),
        (train("", f"kept.append((step, {MIB}))", "kept = []"), "kept"),
        (train("", f"kept += [{MIB}]", "kept = []"), "kept"),
        (train("cache = {}", f"cache[step] = {{'image': {MIB}}}"), "cache"),
        (train("import collections", f"q.append({MIB})", "q = collections.deque()"), "q"),
        (train("log = {'hunter2': []}", f"log['hunter2'].append({MIB})"), "log[...]"),
        (train(MODEL, "model.step()", "model = Model()"), "model.outputs"),
        (train("import torch; kept = []", "kept.append(torch.ones(2**18))"), "kept"),
        (train("import numpy; kept = []", "kept.append(numpy.ones(2**17))"), "kept"),
        (train("other = kept = []", f"kept.append({MIB})"), "kept"),
    ],
)
def test_the_container_is_named_with_the_line_that_adds_to_it(tmp_path, monkeypatch, code, name):
    (found,), _ = run(tmp_path, code, monkeypatch)
    line = next(number for number, text in enumerate(code.split("\n"), 1) if "# here" in text)
    assert (found["name"], [place[1] for place in found["places"]]) == (name, [line])
    assert found["pace"] > 2**20 / 60


@pytest.mark.parametrize("ending", ["", ".detach()", ".item()"])
def test_losses_are_named_beside_a_faster_list_only_if_they_keep_their_graphs(
    tmp_path, monkeypatch, ending
):
    step = f"losses.append((weight * 2){ending}); names.append(str(step) * 999)"
    code = train("import torch; weight = torch.ones(1, requires_grad=True)", step)
    found, _ = run(tmp_path, f"losses, names = [], []\n{code}", monkeypatch)
    named = [(each["name"], each["graphs"]) for each in found]
    assert named == [("names", False), *([] if ending else [("losses", True)])]


def test_a_container_that_is_full_does_not_grow(tmp_path, monkeypatch):
    code = (
        f"import collections\nq = collections.deque([0], 1)\nfor _ in 'ab': q.append({MIB}); look()"
    )
    assert run(tmp_path, code, monkeypatch)[0] == []


def test_none_of_the_programs_code_runs(tmp_path, monkeypatch):
    code = """
        calls = []
        def noted(self, *args): calls.append(1)
        class Odd(list):
            __len__ = __iter__ = __reversed__ = __getattribute__ = __eq__ = __bool__ = noted
        odd = Odd()
        for step in range(3):
            list.append(odd, Odd())
            look()
        """
    found, variables = run(tmp_path, code, monkeypatch)
    assert found and variables["calls"] == []


def test_looking_keeps_nothing_alive_and_leaves_locals_as_they_were(tmp_path, monkeypatch):
    code = """
        import weakref
        class Batch: pass
        def step():
            batch = Batch()
            alive = weakref.ref(batch)
            look()
            del batch
            return alive()
        def train(rate):
            settings = locals()
            model = Batch()
            return step(), settings
        left, settings = train(0.1)
        """
    _, variables = run(tmp_path, code, monkeypatch)
    assert (variables["left"], variables["settings"]) == (None, {"rate": 0.1})


def test_a_program_under_a_profiler_keeps_its_variables():
    containers = Containers()

    def profile(frame, event, _):
        containers.growing(sys._getframe())

    def program():
        rate = 0.1
        len("a call that the profiler sees")
        return rate

    sys.setprofile(profile)
    try:
        assert program() == 0.1
    finally:
        sys.setprofile(None)
