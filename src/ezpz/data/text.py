"""Documents packed into sequences of one length, without end."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from ezpz.distributed.workers import prepare_for_workers


class ConstantLengthDataset(torch.utils.data.IterableDataset[torch.Tensor]):
    """Tensors of `seq_length` tokens from each `row["text"]`, every document ended with EOS.

    It **cycles forever**, so count your steps; only a `dataset` with no text ends. It does not
    shard: give it a `DataParallelIterableDataset`.
    """

    def __init__(
        self,
        tokenizer: Any,
        dataset: Iterable[Mapping[str, Any]],
        seq_length: int = 1024,
        num_of_sequences: int = 1024,
        chars_per_token: float = 3.6,
    ) -> None:
        if min(seq_length, num_of_sequences, chars_per_token) <= 0:
            raise ValueError("seq_length, num_of_sequences and chars_per_token must be above 0")
        if tokenizer.eos_token_id is None:
            raise ValueError("the tokenizer has no EOS to end documents with; set its eos_token")
        prepare_for_workers()
        self.tokenizer = tokenizer
        self.dataset = dataset
        self.seq_length = seq_length
        self.buffer_characters = seq_length * num_of_sequences * chars_per_token

    def __iter__(self) -> Iterator[torch.Tensor]:
        eos = self.tokenizer.eos_token_id
        tokens: list[int] = []
        for texts in self._buffers():
            for ids in self.tokenizer(texts, truncation=False, verbose=False)["input_ids"]:
                tokens += ids if ids[-1:] == [eos] else [*ids, eos]
            end = len(tokens) - len(tokens) % self.seq_length
            for start in range(0, end, self.seq_length):
                yield torch.tensor(tokens[start : start + self.seq_length])
            del tokens[:end]

    def _buffers(self) -> Iterator[list[str]]:
        has_text = True
        while has_text:
            has_text, texts, characters = False, [], 0
            for text in filter(None, (row["text"] for row in self.dataset)):
                has_text = True
                texts.append(text)
                characters += len(text)
                if characters >= self.buffer_characters:
                    yield texts
                    texts, characters = [], 0
            if texts:
                yield texts
