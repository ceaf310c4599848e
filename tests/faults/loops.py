"""One small training job, written three ways. None of them knows ezpz.

Each loop trains on `samples` with one loader worker, and calls `in_step(step, loss)` between its
forward and backward passes.
"""

import os

import torch
import torch.distributed as dist

BATCH, WIDTH = 2, 8


def plain_ddp(samples, in_step, timeout):
    dist.init_process_group("gloo", timeout=timeout)
    layers = torch.nn.Sequential(torch.nn.Embedding(WIDTH, WIDTH), torch.nn.Linear(WIDTH, 1))
    model = torch.nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    sampler = torch.utils.data.DistributedSampler(samples)
    loader = torch.utils.data.DataLoader(samples, BATCH, sampler=sampler, num_workers=1)
    for step, batch in enumerate(loader):
        loss = model(batch["input_ids"]).square().mean()
        in_step(step, loss)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print("step", step)
    dist.destroy_process_group()


def lightning_trainer(samples, in_step, timeout):
    import lightning
    from lightning.pytorch.strategies import DDPStrategy

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding(WIDTH, WIDTH)

        def training_step(self, batch, step):
            loss = self.table(batch["input_ids"]).square().mean()
            in_step(step, loss)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    per_node = int(os.environ["LOCAL_WORLD_SIZE"])
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=per_node,
        num_nodes=int(os.environ["WORLD_SIZE"]) // per_node,
        strategy=DDPStrategy(timeout=timeout),
        max_epochs=1,
        logger=False,
        enable_checkpointing=False,
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(samples, BATCH, num_workers=1))


def hugging_face_trainer(samples, in_step, timeout):
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    class HookedTrainer(Trainer):
        def compute_loss(self, *args, **options):
            loss = super().compute_loss(*args, **options)
            in_step(self.state.global_step, loss)
            return loss

    dist.init_process_group("gloo", timeout=timeout)  # on CPUs, `ddp_timeout` has no effect
    sizes = {"vocab_size": WIDTH, "n_positions": WIDTH, "n_embd": WIDTH, "n_layer": 1, "n_head": 1}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    arguments = TrainingArguments(
        "checkpoints",
        use_cpu=True,
        ddp_backend="gloo",
        per_device_train_batch_size=BATCH,
        num_train_epochs=1,
        dataloader_num_workers=1,
        save_strategy="no",
        report_to="none",
    )
    HookedTrainer(model, arguments, train_dataset=samples).train()


LOOPS = {"ddp": plain_ddp, "lightning": lightning_trainer, "trainer": hugging_face_trainer}
