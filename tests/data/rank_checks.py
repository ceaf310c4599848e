"""Run by test_ranks.py on four ranks. Each check that passes on a rank leaves a file."""

import collections
import dataclasses
import gc
import os
import pickle
import resource
import weakref
from pathlib import Path
from unittest import mock

import datasets
import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import ezpz
from ezpz.data import distributed
from ezpz.data.distributed import TPBroadcastDataLoader, equal_steps
from ezpz.data.hf import DataParallelIterableDataset, load_hf_texts

Pair = collections.namedtuple("Pair", "x y")


@dataclasses.dataclass
class Box:
    content: torch.Tensor


class Stream(IterableDataset):
    """Splits itself among workers, as torch's manual advises."""

    def __init__(self, count):
        self.count = count

    def __iter__(self):
        worker = get_worker_info()
        yield from (
            range(self.count)[worker.id :: worker.num_workers] if worker else range(self.count)
        )


def check_shards_cover_the_data_once_and_match_in_a_tensor_group():
    table = datasets.Dataset.from_dict({"n": range(23)})
    streams = [table.to_iterable_dataset(files) for files in (1, 3, 4)]
    mine = []
    for source in (list(range(23)), Stream(23), table, *streams):
        for workers in (0, 2):
            loader = DataLoader(DataParallelIterableDataset(source), None, num_workers=workers)
            mine.append([x["n"] if isinstance(x, dict) else x for x in loader])
    # Gathered last: a worker forked right after a gloo collective can deadlock.
    for case, seen in enumerate(zip(*ezpz.all_gather_object(mine), strict=True)):
        assert seen[0] == seen[1] and seen[2] == seen[3], (case, seen)
        assert sorted(seen[0] + seen[2]) == list(range(23)), (case, seen)
    assert len(DataParallelIterableDataset(table)) == (12, 12, 11, 11)[rank]


class Files(torch.utils.data.Dataset):
    def __init__(self, names):
        self.names, self.rank, self.cache = list(names), rank, [rank] * len(names)

    def __len__(self):
        return len(self.names)


def check_data_in_another_order_is_refused_and_nothing_else_is():
    table = datasets.Dataset.from_dict({"n": range(50)})
    kinds = [
        lambda order: torch.utils.data.Subset(range(50), order[:40].tolist()),
        lambda order: Files([f"/scratch/{rank}/{n}.png" for n in order]),
        lambda order: torch.utils.data.TensorDataset(torch.eye(50)[order].cumsum(1)),
        lambda order: [{"text": f"line {n}"} for n in order],
        lambda order: table.select(order),
        lambda order: order.numpy(),
    ]
    refusals = []
    for make in kinds:
        for seed in (0, rank):
            order = torch.randperm(50, generator=torch.Generator().manual_seed(seed))
            if rank == 0:
                DataParallelIterableDataset(make(order.flip(0)))  # this rank's alone
            try:
                DataParallelIterableDataset(make(order))
                refusals.append(False)
            except ezpz.errors.EzpzError:
                refusals.append(True)
    # One of the two ranks of each data-parallel group comes second.
    assert ezpz.all_reduce(refusals) == [0, 2] * len(kinds)


def check_a_pickled_shard_needs_no_process_group():
    sent = pickle.dumps(DataParallelIterableDataset(range(5)))
    with mock.patch("ezpz.tp.get_data_parallel_rank", side_effect=AssertionError):
        assert list(pickle.loads(sent)) == ([0, 2, 4], [1, 3])[rank // 2]


def check_workers_start_with_a_long_tmpdir_and_few_open_files():
    assert len(os.path.realpath(os.environ["TMPDIR"])) > 108
    batches = list(DataLoader(DataParallelIterableDataset(range(400)), num_workers=1))
    assert len(batches) == 200


def check_all_ranks_may_fill_the_cache_at_once():
    texts = [f"line {number}" for number in range(5000)]
    if rank == 0:
        Path("lines.txt").write_text("\n".join(texts))
    ezpz.barrier()
    assert load_hf_texts("lines.txt", "train", "text", 0) == texts


def check_padding_gives_equal_steps_and_true_means():
    group = ezpz.tp.get_data_parallel_group()
    loader = DataLoader(DataParallelIterableDataset(Stream(9)), batch_size=2)
    means, samples = [], []
    for step in equal_steps(loader, group=group):
        mean = step.weight * step.batch.float().mean()
        dist.all_reduce(mean, group=group)
        means.append(mean.item() / 2)
        samples.append(step.samples)
    assert means == [1.5, 5.5, 8]
    assert samples == ([2, 2, 1], [2, 2, 0])[rank // 2]
    assert [step.samples for step in equal_steps(loader, drop=True)] == [2, 2]


def check_a_list_of_sequences_counts_its_members():
    sequences = [torch.zeros(5 + 3 * rank), torch.zeros(5)]  # equally long on rank 0
    for batch in (sequences, {"x": sequences}, (sequences, torch.zeros(2))):
        assert [step[1:] for step in equal_steps([batch])] == [(2, 1)]
    assert [step[1:] for step in equal_steps([[torch.zeros(5), torch.zeros(5)]])] == [(5, 1)]


def check_a_rank_without_data_borrows_its_padding():
    batch = {"epoch": 1, "names": ["a", "b", "c"], "x": torch.ones(3, 5)}
    (step,) = equal_steps([batch] if rank == 2 else [])
    assert (step.samples, step.weight) == ((3, 4) if rank == 2 else (0, 0))
    assert step.batch["x"].equal(batch["x"])
    assert list(equal_steps([])) == []


def nested(seed):
    big = torch.arange(60_000.0).reshape(200, 300) + seed
    odd = [big.T, big[::2].bfloat16(), big > 9, big.short(), torch.empty(0, 3), torch.tensor(seed)]
    return {"pair": Pair(odd, (None, f"from {seed}")), "box": Box(big)}


def check_only_the_leader_reads_and_nested_batches_arrive_as_tensors():
    def batches():
        assert rank % 2 == 0
        yield from (nested(rank), None, nested(rank + 10))

    leader = rank - rank % 2
    with mock.patch.object(distributed, "broadcast_object", wraps=ezpz.broadcast_object) as pickled:
        first, nothing, last = TPBroadcastDataLoader(batches(), ezpz.tp.get_tensor_parallel_group())
    assert max(len(pickle.dumps(call.args[0])) for call in pickled.call_args_list) < 1000
    assert nothing is None
    for got, wanted in ((first, nested(leader)), (last, nested(leader + 10))):
        torch.testing.assert_close(got["pair"].x, wanted["pair"].x, rtol=0, atol=0)
        assert got["pair"].y == wanted["pair"].y
        assert got["box"].content.equal(wanted["box"].content)


def check_a_broadcast_loader_can_be_left_and_started_again():
    loader = TPBroadcastDataLoader([rank, 7], ezpz.tp.get_tensor_parallel_group())
    leader = rank - rank % 2
    assert (len(loader), next(iter(loader)), list(loader)) == (2, leader, [leader, 7])


def check_broadcast_batches_are_freed_without_the_garbage_collector():
    gc.disable()
    batches = (torch.ones(3) for _ in range(5))
    loader = TPBroadcastDataLoader(batches, ezpz.tp.get_tensor_parallel_group())
    seen = [weakref.ref(batch) for batch in loader]
    assert [batch() for batch in seen] == [None] * 5
    gc.enable()


def check_the_leaders_error_reaches_its_group():
    loader = TPBroadcastDataLoader((1 / n for n in (1, 0)), ezpz.tp.get_tensor_parallel_group())
    with pytest.raises(RuntimeError if rank % 2 else ZeroDivisionError, match="division by zero"):
        list(loader)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    rank = ezpz.setup_torch(tensor_parallel_size=2, timeout=120)
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check()
            Path(f"{name}.{rank}").touch()
