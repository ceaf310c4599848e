"""Every collective, on the default group and on a subgroup without rank 0."""

import io
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from checking import passed, raises, run_checks

import ezpz
import torch_dist_utils as du
from ezpz.distributed import tensors

du.init_distributed()
rank, world = ezpz.get_rank(), ezpz.get_world_size()
DTYPES = (torch.float32, torch.bfloat16, torch.int16, torch.bool, torch.complex64, torch.float64)


def check_objects(group, ranks):
    last = ranks[-1]
    assert du.all_gather_object({"from": rank}, group) == [{"from": each} for each in ranks]
    assert du.gather_object(rank, last, group) == (ranks if rank == last else None)
    assert du.broadcast_object(("from", rank), last, group) == ("from", last)
    assert du.broadcast_object(None, last, group) is None
    parts = [f"for {each}" for each in ranks] if rank == last else None
    assert du.scatter_objects(parts, last, group) == f"for {rank}"
    errors = [ValueError(each) for each in ranks]
    assert du.scatter_objects(errors, last, group).args == (rank,)


def check_ragged_gather(group, ranks):
    def made_by(owner, dtype):
        shape = [(0, 3), (), (2, 5), (1, 3, 2)][owner]
        values = torch.arange(owner, owner + torch.Size(shape).numel())
        return values.view(shape).to(dtype).permute(tuple(reversed(range(len(shape)))))

    for dtype in DTYPES:
        mine = made_by(rank, dtype)
        gathered = du.all_gather_into_new(mine, group)
        torch.testing.assert_close(gathered, [made_by(each, dtype) for each in ranks])
        assert not any(each is mine for each in gathered)
    empties = du.all_gather_into_new(torch.empty(rank, 0, requires_grad=True), group)
    assert [each.shape for each in empties] == [(each, 0) for each in ranks]


def check_broadcast_tensors(group, ranks):
    def made_by(owner):
        torch.manual_seed(owner)
        small = [(torch.randn(size) * 3).to(dtype) for size in (0, 1, 7) for dtype in DTYPES]
        odd = [torch.randn(()), torch.randn(4, 3).T, torch.randn(40, 30).T, torch.randn(9, 2)[:, 0]]
        large = [torch.randn(2000), torch.randn(300, dtype=torch.complex64).conj()]
        return [*small, *odd, *large, *torch.nn.Linear(3, 2).parameters()]

    for limit in (2**24, 64):
        tensors.BUCKET_BYTES = limit
        mine = made_by(rank)
        assert du.broadcast_tensors(iter(mine), ranks[-1], group) is None
        torch.testing.assert_close(mine, made_by(ranks[-1]), rtol=0, atol=0)
    du.broadcast_tensors([], ranks[-1], group)


def check_buckets_are_few_and_bounded(group, ranks):
    sizes, broadcast = [], dist.broadcast
    dist.broadcast = lambda data, *args: (sizes.append(data.nbytes), broadcast(data, *args))
    tensors.BUCKET_BYTES = 1000
    du.broadcast_tensors([torch.ones(25) for _ in range(35)], ranks[0], group)
    dist.broadcast = broadcast
    assert sizes == ([1000, 1000, 1000, 500] if len(ranks) > 1 else [])


def check_order(group, ranks):
    log = Path(f"order.{len(ranks)}")
    with du.do_in_order(group), log.open("a") as file:
        time.sleep(0.02 * (world - rank))  # early ranks would lose a race
        print(rank, file=file)
    assert log.read_text().split() == [str(each) for each in ranks]
    assert du.on_rank_0(group)(lambda x: x + 1)(1) == (2 if rank == ranks[0] else None)


def check_failure_in_order(group, ranks):
    culprit, ran = ranks[len(ranks) // 2], False
    expected = (KeyError,) if rank == culprit else (ezpz.PeerFailed, f"rank {culprit} failed: Key")
    with raises(*expected), du.do_in_order(group):
        ran = True
        if rank == culprit:
            raise KeyError("lost")
    assert ran == (rank <= culprit)


def check_wrong_arguments_raise_everywhere(group, ranks):
    last, outsider = ranks[-1], world if group is None else 0
    for collective in (du.gather_object, du.broadcast_object, du.scatter_objects):
        with raises(ValueError, "not in the group"):
            collective([], outsider, group)
    with raises(ValueError, "not in the group"):
        du.broadcast_tensors([], outsider, group)
    for wrong in (None, 5, [0] * (len(ranks) + 1)):
        with raises(ValueError, f"list of {len(ranks)}"):
            du.scatter_objects(wrong if rank == last else None, last, group)
    with raises(TypeError, "no dense tensor"):
        du.all_gather_into_new("text" if rank == last else torch.ones(1), group)
    if len(ranks) == 1:
        return
    with raises(ValueError, "differ"):
        du.broadcast_tensors(
            [torch.ones(2, 3).T if rank == last else torch.ones(2, 3)], last, group
        )
    with raises(TypeError, "dense"):
        du.broadcast_tensors([None if rank == last else torch.ones(1)], last, group)
    unpicklable = threading.Lock() if rank == last else 1
    for call in (
        lambda: du.all_gather_object(unpicklable, group),
        lambda: du.gather_object(unpicklable, ranks[0], group),
        lambda: du.broadcast_object(unpicklable, last, group),
        lambda: du.scatter_objects([unpicklable] * len(ranks), last, group),
    ):
        with raises(TypeError if rank == last else ezpz.PeerFailed, "pickle"):
            call()


def check_barrier(group, ranks):
    if rank == ranks[-1]:
        time.sleep(0.1)
        Path(f"late.{len(ranks)}").touch()
    ezpz.barrier(group, implementation="mpi")
    assert Path(f"late.{len(ranks)}").exists()


def numbers():
    total = sum(range(world))
    assert repr(ezpz.all_reduce(rank)) == repr(total)
    assert ezpz.all_reduce(0.1 if rank else 0) == sum([0.1] * (world - 1))
    assert ezpz.all_reduce(torch.tensor(1.5, requires_grad=True)) == 1.5 * world
    assert ezpz.all_reduce(2**40 + 1) == world * (2**40 + 1)
    assert ezpz.all_reduce(2**70 + 1) == world * (2**70 + 1)
    assert ezpz.all_reduce(torch.tensor([1 if rank else 2**60])).tolist() == [2**60 + world - 1]
    assert ezpz.all_reduce(2**60 + rank, "max") == 2**60 + world - 1
    assert ezpz.all_reduce(2**60 + 1 + rank, "min") == 2**60 + 1
    assert ezpz.all_reduce(3**30, "prod") == 3 ** (30 * world)
    assert ezpz.all_reduce(0.5 if rank else 2**60) == 2.0**60
    assert ezpz.all_reduce(rank, dist.ReduceOp.MAX, "torch") == world - 1
    assert ezpz.all_reduce(rank + 1, "min") == 1
    assert ezpz.all_reduce(rank, dist.ReduceOp.AVG) == total / world
    assert ezpz.all_reduce([rank, 1]) == [total, world]
    mine = torch.ones(2, dtype=torch.float64)
    assert ezpz.all_reduce(mine).tolist() == [world, world] and mine.tolist() == [1, 1]
    with raises(ValueError, "choose from"):
        ezpz.all_reduce(1, "median")
    assert ezpz.broadcast(f"from {rank}", root=world - 1) == f"from {world - 1}"
    du.print0("a", "b", sep="-", end="!", file=(text := io.StringIO()))
    assert text.getvalue() == ("" if rank else "a-b!")


run_checks(globals(), None, list(range(world)))
numbers()
if world > 1:
    subgroup = dist.new_group(list(range(1, world)))
    if rank:
        run_checks(globals(), subgroup, list(range(1, world)), label="subgroup ")
    else:
        ezpz.barrier(subgroup)
        assert du.all_gather_object(1, subgroup) == []
        assert du.on_rank_0(subgroup)(lambda: 1)() is None
ezpz.barrier()
passed("end")
