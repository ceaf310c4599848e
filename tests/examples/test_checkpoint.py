import re

import pytest

from support import lab

# Runs the example with the fault that its first argument names; before a kill, once without.
DISTURBED = """
import os, signal, sys
from unittest import mock
import ezpz
from ezpz.examples import checkpoint
from torch.distributed.checkpoint import FileSystemWriter

fault = sys.argv.pop(1)
finish, update = FileSystemWriter.finish, ezpz.History.update

def die_before_the_save_is_complete(writer, *args, **kwargs):
    if str(writer.path).endswith("10"):
        os.kill(os.getpid(), signal.SIGKILL)
    finish(writer, *args, **kwargs)

def warn_one_rank(history, metrics):
    if metrics["step"] == 7 and ezpz.get_rank() == 3:
        signal.raise_signal(signal.SIGUSR1)
    return update(history, metrics)

if fault == "kill":
    with mock.patch("sys.argv", ["calm", "--steps=20", "--folder=calm"]):
        checkpoint.main()
    FileSystemWriter.finish = die_before_the_save_is_complete
else:
    ezpz.History.update = warn_one_rank
checkpoint.main()
"""


@pytest.mark.lab
@pytest.mark.newer_torch
def test_a_run_killed_in_mid_save_then_stopped_ends_with_the_same_weights(tmp_path):
    (tmp_path / "disturbed.py").write_text(DISTURBED)
    (tmp_path / "job.sh").write_text("""
        modules=torch._dynamo,torch.distributed.checkpoint.state_dict
        train() { ezpz launch -n 4 -ppn "${ppn-4}" --preload=$modules python "$@" --steps 20; }
        train disturbed.py kill --save-every 5 >calm.out && exit 1
        ls checkpoints >after-kill.out
        ppn=2 train disturbed.py warn >stopped.out
        train -m ezpz.examples.checkpoint >resumed.out
    """)
    lab("salloc -N2 bash -e job.sh", tmp_path, timeout=600)
    out = {file.stem: file.read_text() for file in tmp_path.glob("*.out")}

    assert out["after-kill"].split() == ["ezpz-step-000000005", "ezpz-step-000000010"]
    assert "resumed at step 5\n" in out["stopped"]
    stops = re.findall(r"rank \d stopped at step (\d+)", out["stopped"])
    assert stops == [stops[0]] * 4
    assert f"resumed at step {stops[0]}\n" in out["resumed"]
    assert re.search(r"finished at step 20 with weights \w+", out["calm"])[0] in out["resumed"]
    assert [path.name for path in tmp_path.glob("checkpoints/*")] == ["ezpz-step-000000020"]
