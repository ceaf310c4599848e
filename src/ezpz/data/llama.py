"""Batches of one document a row, padded or cut to one length."""

import functools
from typing import Any

from torch.utils.data import DataLoader

from ezpz.data import sources
from ezpz.distributed.workers import prepare_for_workers


class LlamaDataLoader:
    """`.dataset` tokenises a row when it is read. It holds every row, on every rank."""

    def __init__(
        self,
        dataset_repo: str,
        tokenizer_name: str = "hf-internal-testing/llama-tokenizer",
        max_length: int = 512,
        batch_size: int = 8,
        shuffle: bool = True,
        num_workers: int = 2,
        split: str = "train",
    ) -> None:
        if max_length < 1:
            raise ValueError(f"max_length={max_length} must be at least 1")
        texts = sources.load_split(dataset_repo, split, None)
        self.tokenizer = sources.load_tokenizer(tokenizer_name)
        if self.tokenizer.pad_token is None:
            self.tokenizer.pad_token = self.tokenizer.eos_token
        self.dataset = texts.with_transform(functools.partial(_encode, self.tokenizer, max_length))
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.num_workers = num_workers
        prepare_for_workers()

    def get_data_loader(self) -> DataLoader[Any]:
        return DataLoader(self.dataset, self.batch_size, self.shuffle, num_workers=self.num_workers)


def _encode(tokenizer: Any, max_length: int, rows: dict[str, Any]) -> dict[str, Any]:
    encoded = tokenizer(
        [text or "" for text in rows["text"]],
        padding="max_length",
        truncation=True,
        max_length=max_length,
        return_attention_mask=True,
        return_tensors="pt",
    )
    return {name: encoded[name] for name in ("input_ids", "attention_mask")}
