"""A Hugging Face Trainer script that has never heard of ezpz."""

import socket

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_embd=8, n_layer=1, n_head=1))
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(32, (16, 8))]
args = TrainingArguments(
    "trained", use_cpu=True, per_device_train_batch_size=2, num_train_epochs=1, report_to=[]
)
steps = Trainer(model, args, train_dataset=rows).train().global_step
weights = sum(parameter.sum().item() for parameter in model.parameters())
with open(f"rank{args.process_index}", "w") as file:
    print(socket.gethostname(), args.world_size, steps, weights, file=file)
