"""Lightning on Slurm's warning signal, in the lab."""

import re

import pytest

from support import ROOT, lab

pytestmark = pytest.mark.lab

# Slurm's own environment in Lightning would refuse these sizes, and torchrun's takes them.
FIT = """
import glob, importlib.metadata, os, pathlib, pickle, signal, time
import hydra, lightning, torch
from hydra.core.hydra_config import HydraConfig

# The first run gets the signal in a hook, the second in a batch, and the third ends.
PLACE = ["hook", "batch", None][int(os.environ.get("SLURM_RESTART_COUNT", 0))]

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def on_train_start(self):
        assert torch.distributed.is_torchelastic_launched()
        assert "ezpz-lightning" not in [each.name for each in importlib.metadata.distributions()]
        pickle.dumps(self.trainer.callbacks)
        print(f"starts at step {self.global_step}")
        self.first_step = self.global_step

    def on_train_epoch_end(self):
        if PLACE == "hook":
            if not (worker := os.fork()):  # Slurm may signal a loader's workers too
                signal.raise_signal(signal.SIGUSR1)
                os._exit(0)
            os.waitpid(worker, 0)
            pathlib.Path(f"hook-{self.global_rank}").touch()
            if len(glob.glob("hook-*")) == 2:
                pathlib.Path("in-hook").touch()
            time.sleep(600)

    def training_step(self, batch):
        # Rank 0 gets the signal here, while rank 1 waits for it in the gradients' collective.
        if PLACE == "batch" and self.global_step == self.first_step + 3 and self.global_rank == 0:
            pathlib.Path("in-batch").touch()
            while os.path.exists("in-batch"):
                time.sleep(0.1)
        self.trainer.should_stop = not PLACE
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

@hydra.main(config_path=".", config_name="config", version_base=None)
def main(config):
    folder = HydraConfig.get().runtime.output_dir
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, num_nodes=1, max_epochs=-1, default_root_dir=folder,
        logger=False, enable_progress_bar=False,
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(2000 if PLACE == "batch" else 10, 2)))

main()
"""


@pytest.mark.hydra
def test_with_hydras_folder_and_no_flag_every_rank_resumes_after_each_requeue(tmp_path):
    recipe = (ROOT / "docs/recipes/hydra.md").read_text()
    (tmp_path / "config.yaml").write_text(re.search(r"```yaml\n(.*?)```", recipe, re.DOTALL)[1])
    (tmp_path / "fit.py").write_text(FIT)
    script = """
    id=$(ezpz submit -N 2 -t 20m --grace 1 -- bash -c 'python fit.py; exit')
    for place in in-hook in-batch; do
      until [[ -e $place ]]; do [[ $(squeue -h) ]]; sleep 0.5; done
      scancel --batch --signal=USR1 "$id"; sleep 1; rm $place
      while [[ $(squeue -h -o %T) =~ RUNNING|COMPLETING ]]; do sleep 0.2; done
      scontrol update "jobid=$id" StartTime=now
    done
    while [[ $(squeue -h) ]]; do sleep 0.2; done
    cat bash-*.log
    """
    log = lab(script, tmp_path, env={"OMP_NUM_THREADS": 1}, timeout=400).stdout
    steps = [int(step) for step in re.findall(r"starts at step (\d+)", log)]
    assert len(steps) == 6 and steps[::2] == steps[1::2], log
    assert steps[0] == 0 and steps[2] > 3 and steps[4] > steps[2] + 3, log
    assert log.endswith("ended with status 0\n")


def test_under_until_done_it_leaves_after_the_save_and_the_next_job_resumes(tmp_path):
    (tmp_path / "fit.py").write_text(
        """
import os, subprocess, time, lightning, torch

class Model(lightning.LightningModule):
    def training_step(self, batch):
        print("step", self.global_step)
        if self.global_step == 2 and not os.path.exists("hpc_ckpt_1.ckpt"):
            subprocess.run(["scancel", "--batch", "--signal=USR1", os.environ["SLURM_JOB_ID"]])
            time.sleep(20)
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD([self.weight], lr=0.1)

trainer = lightning.Trainer(accelerator="cpu", max_steps=5, logger=False, enable_progress_bar=False)
model = Model()
model.weight = torch.nn.Parameter(torch.ones(1))
trainer.fit(model, torch.utils.data.DataLoader(torch.ones(10)))
"""
    )
    log = lab("ezpz submit --until-done --follow -n 1 -- python fit.py", tmp_path, 1, timeout=400)
    assert re.findall(r"(?m)^step (\d)", log.stdout) == list("012234")


def test_a_trial_may_not_requeue_its_sweep_and_each_keeps_a_run_id_of_its_own(tmp_path):
    (tmp_path / "show.py").write_text(
        "import importlib.metadata as m, os\n"
        "def _load_external_callbacks():\n"
        "    return m.entry_points(group='pytorch_lightning.callbacks_factory').names\n"
        "print('ezpz' in _load_external_callbacks(), os.environ['EZPZ_RUN_ID'], file=open('seen', 'a'))"
    )
    (tmp_path / "trials").write_text("python show.py\npython show.py\n")
    (tmp_path / "job.sh").write_text(
        "#!/bin/sh\nezpz launch -n 1 --preload=json python show.py\nezpz sweep trials"
    )
    lab("lab-batch -N1 job.sh", tmp_path)
    offered, names = zip(*map(str.split, (tmp_path / "seen").read_text().splitlines()), strict=True)
    assert offered == ("True", "False", "False")
    assert len(set(names)) == 3
