"""Hugging Face data sets: texts, token blocks, and each data-parallel rank's share."""

import dataclasses
import itertools
import os
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch.utils.data
from torch.utils.data._utils import worker as torch_worker

from ezpz.data import sources
from ezpz.data.arguments import HfDataTrainingArguments
from ezpz.data.order import check_order
from ezpz.distributed import parallel
from ezpz.distributed.workers import prepare_for_workers
from ezpz.extras import require

LONGEST_DEFAULT_BLOCK = 1024  # a size that the user gives is kept, even past the tokenizer's limit


class DataParallelIterableDataset(torch.utils.data.IterableDataset[Any]):
    """This rank's samples of `dataset`, which must have the same order on every rank.

    Shards are disjoint across data-parallel ranks and loader workers, and cover the data. So their
    lengths may differ: see `ezpz.data.distributed.equal_steps`.
    """

    def __init__(self, dataset: Any) -> None:
        if isinstance(dataset, Mapping):
            raise TypeError(f"pass one split, not the mapping of all: {list(dataset)!r:.200}")
        prepare_for_workers()
        check_order(dataset)
        self.dataset = dataset
        self._shard: tuple[int, int] | None = None

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask.
        return {**self.__dict__, "_shard": self._place()}

    def _place(self) -> tuple[int, int]:
        if self._shard:
            return self._shard
        return parallel.get_data_parallel_rank(), parallel.get_data_parallel_world_size()

    def __len__(self) -> int:
        rank, ranks = self._place()
        return len(range(rank, len(self.dataset), ranks))

    def __iter__(self) -> Iterator[Any]:
        rank, ranks = self._place()
        dataset, datasets = self.dataset, sys.modules.get("datasets")
        if datasets and isinstance(dataset, datasets.IterableDataset):
            # It deals out whole files where it can, to ranks and to workers.
            split = require("datasets.distributed", "hf").split_dataset_by_node
            shard = split(dataset, rank, ranks)
            shard.set_epoch(dataset.epoch)
            return (sample for sample in shard)
        worker = torch.utils.data.get_worker_info()
        start = rank + ranks * (worker.id if worker else 0)
        stride = ranks * (worker.num_workers if worker else 1)
        is_indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
        if is_indexed and not isinstance(dataset, torch.utils.data.IterableDataset):
            return (dataset[index] for index in range(start, len(dataset), stride))
        return _as_if_in_no_worker(dataset, start, stride)


def _as_if_in_no_worker(dataset: Iterable[Any], start: int, stride: int) -> Iterator[Any]:
    """Iterate over a slice of `dataset`, while hiding from it that this is a loader's worker."""
    # A stream that splits itself among workers would otherwise be split twice, and lose samples.
    worker, torch_worker._worker_info = torch_worker._worker_info, None
    try:
        for sample in itertools.islice(dataset, start, None, stride):
            torch_worker._worker_info = worker
            yield sample
            torch_worker._worker_info = None
    finally:
        torch_worker._worker_info = worker


def load_hf_texts(dataset_name: str, split: str, text_column: str, limit: int) -> list[str]:
    """Return the texts that are not blank: all, or a seeded sample of `limit` if that is fewer."""
    seed = os.environ.get("EZPZ_HF_SAMPLE_SEED", "").strip() or "1337"
    if not seed.isdecimal():
        raise ValueError(f"EZPZ_HF_SAMPLE_SEED={seed!r} is not a whole number")
    dataset = sources.load_split(dataset_name, split, text_column)
    if is_sample := 0 < limit < len(dataset):
        dataset = dataset.shuffle(seed=int(seed), keep_in_memory=True)
    rows = (text for batch in dataset.iter(1000) for text in batch["text"] if text and text.strip())
    texts = list(itertools.islice(rows, limit if is_sample else None))
    if not texts:
        raise ValueError(f"column {text_column!r} of {dataset_name} ({split}) holds no text")
    return texts


def get_hf_datasets(
    data_args: Any,
    tokenizer_name: str | None,
    model_name_or_path: str | None,
    cache_dir: str | None = None,
    token: str | None = None,
    trust_remote_code: bool = False,
    do_train: bool = False,
    use_fast_tokenizer: bool = True,
    revision: str = "main",
) -> Any:
    """Return each split's text as blocks of `input_ids`, `attention_mask` and `labels`.

    `data_args` is anything with fields of `HfDataTrainingArguments`. With `do_train`, the training
    split must exist and fill a block.
    """
    args = _complete(data_args)
    if not (tokenizer_source := tokenizer_name or model_name_or_path):
        raise ValueError("give tokenizer_name or model_name_or_path")
    access: dict[str, Any] = {"cache_dir": cache_dir, "token": token}
    splits = _load_splits(args, access | ({"trust_remote_code": True} if trust_remote_code else {}))
    train, validation = args.train_split_name, args.validation_split_name
    if do_train and train not in splits:
        raise ValueError(f"no split {train!r} to train on; the splits are {list(splits)}")
    if train in splits and validation not in splits and args.validation_split_percentage:
        splits[train], splits[validation] = _hold_out(splits[train], args)

    tokenizer = sources.load_tokenizer(
        tokenizer_source,
        use_fast=use_fast_tokenizer,
        revision=revision,
        trust_remote_code=trust_remote_code,
        **access,
    )
    size = args.block_size or min(LONGEST_DEFAULT_BLOCK, tokenizer.model_max_length)
    limits = {train: args.max_train_samples, validation: args.max_eval_samples}
    blocks = {
        name: _cut(texts, _Packer(tokenizer, size), limits.get(name), args)
        for name, texts in splits.items()
    }
    if do_train and next(iter(blocks[train]), None) is None:
        raise ValueError(f"the training text does not fill a block of {size}; lower block_size")
    prepare_for_workers()
    datasets = require("datasets", "hf")
    return (datasets.IterableDatasetDict if args.streaming else datasets.DatasetDict)(blocks)


def _complete(data_args: Any) -> HfDataTrainingArguments:
    names = [field.name for field in dataclasses.fields(HfDataTrainingArguments)]
    given = {name: getattr(data_args, name, None) for name in names}
    args = HfDataTrainingArguments(**{k: v for k, v in given.items() if v is not None})
    if not (args.dataset_name or args.train_file or args.validation_file):
        raise ValueError("data_args needs a dataset_name, a train_file or a validation_file")
    if not 0 <= args.validation_split_percentage < 100:
        raise ValueError("validation_split_percentage must be from 0 to 99")
    for name in ("block_size", "max_train_samples", "max_eval_samples"):
        if (value := given[name]) is not None and value < 1:
            raise ValueError(f"{name}={value} must be at least 1, or None")
    return args


def _load_splits(args: HfDataTrainingArguments, access: dict[str, Any]) -> dict[str, Any]:
    name = args.dataset_name
    is_repository = name and not sources.is_file(name)
    if (name and args.train_file) or (is_repository and args.validation_file):
        file = args.train_file or args.validation_file
        raise ValueError(f"dataset_name={name!r} would leave {file} unread; give only one of them")
    if name and is_repository:
        config = args.dataset_config_name
        splits = sources.load_repository(name, config, streaming=args.streaming, **access)
        column = args.text_column
        return {str(split): sources.text_only(rows, column) for split, rows in splits.items()}
    paths = {
        args.train_split_name: name or args.train_file,
        args.validation_split_name: args.validation_file,
    }
    options = (args.text_column, args.keep_linebreaks, args.streaming, access["cache_dir"])
    return {split: sources.load_file(path, *options) for split, path in paths.items() if path}


def _hold_out(texts: Any, args: HfDataTrainingArguments) -> tuple[Any, Any]:
    """Return the rows to train on, and the rows to validate on."""
    percentage = args.validation_split_percentage
    if args.streaming:  # of unknown length, so the text itself decides
        return tuple(
            texts.filter(_is_on_side, fn_kwargs={"percentage": percentage, "held": held})
            for held in (False, True)
        )
    count = len(texts) * percentage // 100
    return texts.skip(count), texts.take(count)


def _is_on_side(row: dict[str, Any], percentage: int, held: bool) -> bool:
    return (zlib.crc32((row["text"] or "").encode()) % 100 < percentage) == held


class _Packer:
    """Cuts batches of texts into blocks, and carries the tokens left over into the next batch."""

    def __init__(self, tokenizer: Any, size: int) -> None:
        self.tokenizer = tokenizer
        self.size = size
        self.rest: list[int] = []
        marks = (tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.sep_token_id)
        self.special = frozenset(marks) - {None}
        eos = tokenizer.eos_token_id
        self.separator = tokenizer.encode("\n", add_special_tokens=False) if eos is None else [eos]

    def __call__(self, texts: list[str | None], indices: list[int]) -> dict[str, Any]:
        tokens = self.rest if indices[0] else []
        rows = [text or "" for text in texts]
        for text, ids in zip(rows, self.tokenizer(rows, verbose=False)["input_ids"], strict=True):
            tokens += ids
            # A line break parts two texts, and so does a token that the tokenizer has added.
            if ids and not text.endswith("\n") and self.special.isdisjoint((ids[0], ids[-1])):
                tokens += self.separator
        end = len(tokens) - len(tokens) % self.size
        blocks = [tokens[start : start + self.size] for start in range(0, end, self.size)]
        self.rest = tokens[end:]
        mask = [[1] * self.size] * len(blocks)
        return {"input_ids": blocks, "attention_mask": mask, "labels": blocks}


def _cut(texts: Any, packer: _Packer, limit: int | None, args: HfDataTrainingArguments) -> Any:
    datasets = require("datasets", "hf")
    types = {"input_ids": "int32", "attention_mask": "int8", "labels": "int32"}
    columns = {name: datasets.Sequence(datasets.Value(type_)) for name, type_ in types.items()}
    options: dict[str, Any] = {"features": datasets.Features(columns)}
    if not args.streaming:
        options["num_proc"] = args.preprocessing_num_workers
        options["load_from_cache_file"] = not args.overwrite_cache
    blocks = texts.map(
        packer,
        batched=True,
        with_indices=True,
        input_columns="text",
        remove_columns="text",
        **options,
    )
    return blocks.take(limit) if limit and (args.streaming or limit < len(blocks)) else blocks
