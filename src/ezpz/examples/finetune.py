"""Fine-tunes a Hugging Face language model on a text, CSV or JSON Lines file.

ezpz launch python -m ezpz.examples.finetune book.txt --save tuned
"""

import argparse

import torch
from torch.utils.data import DataLoader

import ezpz
from ezpz.data.arguments import HfDataTrainingArguments
from ezpz.data.distributed import equal_steps
from ezpz.data.hf import DataParallelIterableDataset, get_hf_datasets
from ezpz.extras import require


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a file, or a data set on the hub")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=4, help="for each rank")
    parser.add_argument("--block-size", type=int, default=128, help="tokens in a sample")
    parser.add_argument("--lr", type=float, default=5e-5)
    parser.add_argument("--save", metavar="FOLDER", help="where to put the tuned model")
    args = parser.parse_args()
    transformers = require("transformers", "hf")

    rank = ezpz.setup_torch(seed=1)
    device = ezpz.get_device()
    logger = ezpz.get_logger(__name__)

    data_args = HfDataTrainingArguments(
        args.data, block_size=args.block_size, validation_split_percentage=0
    )
    # Rank 0 goes first and fills the caches, which the others then only read.
    if rank != 0:
        ezpz.barrier()
    blocks = get_hf_datasets(data_args, None, args.model, do_train=True)["train"]
    pretrained = transformers.AutoModelForCausalLM.from_pretrained(args.model).float()
    if rank == 0:
        ezpz.barrier()
    logger.info("%d blocks of text on %d ranks", len(blocks), ezpz.get_world_size())

    model = ezpz.wrap_model(pretrained.to(device).train())
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)
    history = ezpz.History()

    for epoch in range(args.epochs):
        shard = DataParallelIterableDataset(blocks.shuffle(seed=epoch).with_format("torch"))
        for batch, _, weight in equal_steps(DataLoader(shard, args.batch_size)):
            loss = weight * model(**{name: ids.to(device) for name, ids in batch.items()}).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            logger.info(history.update({"epoch": epoch, "loss": loss}))

    if rank == 0:
        if args.save:
            pretrained.save_pretrained(args.save)
            transformers.AutoTokenizer.from_pretrained(args.model).save_pretrained(args.save)
        history.finalize(run_name="finetune")
    ezpz.cleanup()


if __name__ == "__main__":
    main()
