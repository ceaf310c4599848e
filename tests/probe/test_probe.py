"""The probe in real Pythons: the real exception however it travels, and no harm to the program."""

import os
import re
import shutil
import sys
import textwrap

import pytest

from launch.local_ranks import local, read_until, start, the_run, verdict_of
from support import ezpz, run

NAN = "ValueError: loss is nan"
PRELUDE = (
    "import atexit, os, sys, threading, time\nnan = ValueError(' '.join(['loss', 'is', 'nan']))\n"
)


def launch(folder, code, *flags, command=("python", "train.py"), **options):
    (folder / "train.py").write_text(PRELUDE + textwrap.dedent(code))
    return local("--quiet", "-n", "1", "--grace", "0.3", *flags, *command, cwd=folder, **options)


@pytest.mark.parametrize("flags", [(), ("--preload=csv",)], ids=["fresh", "forked"])
@pytest.mark.parametrize(
    ("code", "status", "cause"),
    [
        ("sys.excepthook = lambda *_: print('drawn its own way'); raise nan", 1, NAN),
        ("sys.excepthook = print; atexit.register(time.sleep, 0.6); raise nan", 1, NAN),
        ("threading.Thread(target=time.sleep, args=[0.6]).start(); sys.exit(3)", 3, "exit code 3"),
        (
            "atexit.register(time.sleep, 0.6)\ntry: raise nan\nexcept ValueError: sys.exit(4)",
            4,
            NAN,
        ),
        (
            "try: {}[1]\nexcept KeyError: __import__('logging').exception('no')\nsys.exit('why')",
            1,
            "exit code 1: why",
        ),
        ("try: raise nan\nexcept ValueError: os._exit(5)", 5, NAN),
        ("try: raise nan\nexcept ValueError: exit(5)", 5, NAN),
        ("try: sys.exit(5)\nexcept SystemExit: pass\nraise SystemExit(6)", 6, "exit code 6"),
        ("try: sys.exit(5)\nexcept SystemExit: raise SystemExit(6)", 6, "exit code 6"),
        ("sys.exit(True)", 1, "exit code 1"),
        ("try: raise nan\nexcept ValueError: sys.exit(True)", 1, NAN),
        ("raise SystemExit(-1)", 255, "exit code 255"),
        ("sys.excepthook = lambda *_: os._exit(7); raise nan", 7, NAN),
        ("try: raise nan\nexcept ValueError: sys.exit('it failed')", 1, NAN),
        (
            "def train(): sys.exit('diverged')\ntry: open('no-checkpoint')\nexcept OSError: train()",
            1,
            "exit code 1: diverged",
        ),
    ],
)
def test_the_real_exception_is_the_cause(tmp_path, code, status, cause, flags):
    done = launch(tmp_path, code, *flags)
    assert (done.returncode, verdict_of(tmp_path)["cause"]) == (status, cause)


@pytest.mark.parametrize(
    "code",
    [
        "try: sys.exit(2)\nexcept SystemExit as error: kept = error",
        "t = threading.Thread(target=sys.exit, args=[1]); t.start(); t.join()",
        "import code; code.InteractiveConsole().push('1 +* 2'); code.InteractiveConsole().push('1 / 0')",
        "import multiprocessing as mp\nif __name__ == '__main__':\n"
        "  for way in ('fork', 'spawn'):\n"
        "    p = mp.get_context(way).Process(target=sys.exit, args=[1]); p.start(); p.join(); assert p.exitcode == 1",
        "def f():\n  try: raise nan\n  finally: time.sleep(3)\ntry: f()\nexcept ValueError: pass",
        "import contextlib\nwith contextlib.suppress(ValueError):\n  try: raise nan\n  finally: time.sleep(3)",
        "try: sys.exit(2)\nexcept SystemExit: sys.exit(0)",
        "try: sys.exit(2)\nexcept: raise SystemExit",
        "try: sys.exit(2)\nfinally: sys.exit()",
        "atexit.register(sys.exit, 1)",
        "atexit.register(lambda: [time.sleep(0.5), os._exit(0)]); raise nan",
        "sys.excepthook = lambda *_: [time.sleep(1), sys.exit(0)]; raise nan",
        "try: raise nan\nexcept ValueError: time.sleep(3); raise SystemExit(0)",
        "try: raise nan\nfinally: time.sleep(3); os._exit(0)",
        "import code; t = threading.Thread(target=code.InteractiveInterpreter().runsource, args=['1 / 0'])\n"
        "t.start(); t.join(); time.sleep(0.5)",
        "from unittest import mock\nwith mock.patch('time.monotonic', side_effect=[1, 2]):\n"
        "  time.monotonic(); time.sleep(1.2); time.monotonic()",
    ],
)
def test_an_error_that_is_survived_is_no_failure(tmp_path, code):
    done = launch(tmp_path, code)
    assert (done.returncode, "ezpz:" in done.stderr) == (0, False)


@pytest.mark.parametrize(("then", "shown"), [("", True), ("time.sleep(0.5); print(1)", False)])
def test_a_traceback_is_a_hint_only_if_the_exit_follows_it_at_once(tmp_path, then, shown):
    logs = "try: raise nan\nexcept ValueError: __import__('logging').exception('no')"
    launch(tmp_path, f"{logs}\n{then}\nraise SystemExit(3)")
    verdict = verdict_of(tmp_path)
    assert (verdict["cause"], NAN in "".join(verdict["lines"])) == ("exit code 3", shown)


def test_a_traceback_that_the_program_went_on_after_is_forgotten(tmp_path):
    code = """
    try: raise RuntimeError("gloo: Timed out waiting 10ms for recv")
    except RuntimeError: __import__("traceback").print_exc()
    time.sleep(2.3); print("giving up", file=sys.stderr); sys.exit(3)
    """
    launch(tmp_path, code)
    verdict = verdict_of(tmp_path)
    assert (verdict["rank"], verdict["cause"]) == (0, "exit code 3")
    assert "Timed out" not in "".join(verdict["lines"])


def test_the_stand_ins_for_exiting_can_be_pickled_and_end_a_forked_child(tmp_path):
    code = """
    import pickle
    assert all(pickle.loads(pickle.dumps(each)) is each for each in (sys.exit, os._exit, quit))
    assert (sys.exit.__qualname__, os._exit.__qualname__) == ("exit", "_exit")
    try: raise nan
    except ValueError:
        if not os.fork(): os._exit(9)
    print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    done = launch(tmp_path, code)
    assert (done.returncode, done.stdout, done.stderr) == (0, "9\n", "")


def test_an_exception_after_an_exec_is_the_cause(tmp_path):
    launch(
        tmp_path,
        "sys.argv[1:] or os.execv(sys.executable, ['python', *sys.argv, 'again'])\nraise nan",
    )
    assert verdict_of(tmp_path)["cause"] == NAN


FINALIZERS = """
import _thread, gc
threads, settings, main = set(), set(), _thread.get_ident()
class Cycle:
    def __init__(self): self.me = self
    def __del__(self): threads.add(_thread.get_ident())
gc.set_threshold(5)
for _ in range(150):
    Cycle()
    time.sleep(*[0.01])
    settings.add((gc.isenabled(), gc.get_threshold()[0]))
print(threads == {main}, settings)
"""


@pytest.mark.parametrize("version", ["", "3.14"])
def test_no_finalizer_runs_in_its_thread_and_the_collectors_settings_stay(
    tmp_path, other_python, version
):
    code = "sys.modules['torch'] = type(sys)('torch')  # so that it samples often" + FINALIZERS
    done = launch(
        tmp_path, code, command=(other_python(version) if version else "python", "train.py")
    )
    assert done.stdout == "True {(True, 5)}\n"


def test_it_calls_no_code_of_an_error_that_the_program_handles(tmp_path):
    (tmp_path / "train.py").write_text(
        "import dis, os, time\nclass Odd(Exception):\n"
        "  def __str__(self): print('called'); return ''\n"
        "  def __getattr__(self, name): print('called'); raise AttributeError\n"
        "try: raise Odd('odd')\nexcept Odd:\n"
        "  print('ready')\n  while not os.path.exists('go'): time.sleep(0.05)"
    )
    process = start("--quiet", "-n", "1", "python", "train.py", cwd=tmp_path)
    read_until(process, "ready")
    assert "train.py:8" in ezpz("stacks", cwd=tmp_path).stdout
    (tmp_path / "go").touch()
    assert process.communicate(timeout=60)[0] == ""


def test_a_slow_finally_is_left_to_finish(tmp_path):
    done = launch(tmp_path, "try: raise nan\nfinally: time.sleep(3); print('saved')")
    assert (done.stdout, verdict_of(tmp_path)["cause"]) == ("saved\n", NAN)


def test_behind_a_pipe_the_status_stays_the_wrappers_and_we_warn(tmp_path):
    done = launch(tmp_path, "raise nan", command=("sh", "-c", "python train.py 2>&1 | cat"))
    assert done.returncode == 0
    assert re.search(f"ezpz: warning: rank 0 on .* its Python had failed: {NAN}", done.stderr)


def test_behind_a_script_the_exception_is_known_without_its_text(tmp_path):
    launch(tmp_path, "raise nan", command=("sh", "-c", "python train.py 2>/dev/null; exit $?"))
    assert verdict_of(tmp_path)["cause"] == NAN


@pytest.mark.parametrize(
    ("script", "status", "cause", "hint"),
    [
        ("python train.py || exit 200", 200, "exit code 200", f"a Python in it had failed: {NAN}"),
        ("python train.py; kill -SEGV $$", 139, "killed by SIGSEGV", NAN),
        ("python train.py; sleep 2.5; cat no-shard", 1, "exit code 1", "last words: cat: no-shard"),
        ("set -x; python train.py; s=$?; sleep 2.5; exit $s", 1, NAN, ""),
    ],
)
def test_a_script_that_goes_on_after_python_keeps_its_status(tmp_path, script, status, cause, hint):
    done = launch(tmp_path, "raise nan", command=("sh", "-c", script))
    verdict = verdict_of(tmp_path)
    assert (done.returncode, verdict["cause"]) == (status, cause)
    assert hint in "\n".join(verdict["lines"])


def test_a_scripts_helper_in_the_background_does_not_fail_the_job(tmp_path):
    code = "threading.Thread(target=time.sleep, args=[0.5]).start(); raise nan"
    done = launch(tmp_path, code, command=("sh", "-c", "python train.py & wait; echo solved"))
    assert (done.returncode, done.stdout) == (0, "solved\n")


def test_a_crash_behind_a_pipe_is_warned_of(tmp_path):
    done = launch(tmp_path, "os.abort()", command=("sh", "-c", "python train.py 2>&1 | cat"))
    assert done.returncode == 0
    assert "its Python had failed: killed by SIGABRT" in done.stderr


def test_a_crash_as_python_shuts_down_lets_the_others_save(tmp_path):
    code = """
    class Teardown:
        def __del__(self, abort=os.abort): abort()
    if os.environ["RANK"] == "1": late = Teardown()
    else: time.sleep(4); print("saved")
    """
    done = launch(tmp_path, code, "-n", "2")
    assert (done.returncode, done.stdout) == (134, "saved\n")
    assert "as Python shut down" in verdict_of(tmp_path)["cause"]


def test_it_never_writes_to_a_descriptor_that_the_program_has_reused(tmp_path):
    (tmp_path / "reuse.py").write_text(
        "import ctypes, os\n"
        "number = int(os.environ['EZPZ_AGENT_PIPE'].partition(':')[0])\n"
        "os.dup2(os.open('shard', os.O_RDWR | os.O_CREAT), number)\n"
        "print('ready')\n"
        "while not os.path.exists('answered'): ctypes.PyDLL(None).sleep(4)\n"
        "1 / 0"
    )
    process = start("--quiet", "-n", "1", "sh", "-c", "python reuse.py; exit $?", cwd=tmp_path)
    read_until(process, "ready")
    try:
        ezpz("stacks", cwd=tmp_path)
    finally:
        (tmp_path / "answered").touch()
    assert process.wait(60) == 1
    assert (tmp_path / "shard").read_text() == ""


def test_the_switch_leaves_the_program_as_python_made_it(tmp_path):
    code = "print(sys.excepthook is sys.__excepthook__, sys.exit, len(os.listdir('/proc/self/task'))); raise nan"
    for flags in ((), ("--preload=csv",)):
        done = launch(tmp_path, code, "-x", "EZPZ_NO_PROBE=1", *flags)
        assert done.stdout == "True <built-in function exit> 1\n"
        assert re.search(f"first failure: .*{NAN}", done.stderr)


def test_it_hides_no_module_of_the_users(tmp_path):
    code = "import sys; print(*sorted(set(sys.modules) - set(sys.builtin_module_names)))"
    plain = set(run([sys.executable, "-c", code], tmp_path).stdout.split())
    probed = set(local("-n", "1", "-c", code, cwd=tmp_path).stdout.split())
    assert {name.partition(".")[0] for name in probed - plain} <= {
        "__future__",
        "ezpz_probe",
        "io",  # on Python 3.14, where it is frozen, and so comes before the user's in any case
        "sitecustomize",
    }


@pytest.fixture(scope="module")
def other_python():
    def find(version):
        tools = os.environ.get("TEST_TOOLS", ".tools")
        found = shutil.which(f"{tools}/python{version}/bin/python")
        if not found:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs Python {version}")
        return found

    return find


def test_it_does_nothing_in_a_python_that_is_too_old(tmp_path, other_python):
    code = "import os, sys; print(sys.exit, len(os.listdir('/proc/self/task')))"
    done = local("--quiet", "-n", "1", other_python("3.6"), "-c", code, cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("<built-in function exit> 1\n", "")


def test_in_the_newest_python_it_adds_no_warning_to_a_fork_and_still_reports(
    tmp_path, other_python
):
    code = """
    import warnings; warnings.simplefilter("default")
    for _ in range(3):
        warnings.warn("once")
        os.fork() or os._exit(0)
    from concurrent import interpreters
    other = interpreters.create(); other.exec("pass"); other.close()
    sys.excepthook = lambda *_: None
    raise nan
    """
    done = launch(tmp_path, code, command=(other_python("3.14"), "train.py"))
    assert (done.stderr.count("Warning"), "sitecustomize" in done.stderr) == (1, False)
    assert verdict_of(tmp_path)["cause"] == NAN


def test_the_report_shows_the_whole_stack(tmp_path):
    launch(tmp_path, "def inner(): raise nan\ndef outer(): inner()\nouter()")
    report = ezpz("report", cwd=tmp_path).stdout.partition("\nstacks\n")[2]
    assert report.split()[-9::3] == ["train.py:5", "train.py:4", "train.py:3"]
    assert (the_run(tmp_path) / "evidence-0.json").exists()
