"""On 4 ranks, each way to wrap a model gives the gradients of one process."""

import copy
import pickle
from unittest import mock

import torch
import torch.distributed as dist
from checking import passed, raises, run_checks
from torch import nn
from torch.distributed.tensor import DTensor, Partial, Replicate
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import ezpz
from ezpz import tp
from ezpz.history import values

rank = ezpz.setup_torch()
TOKENS = torch.randint(11, (8, 5), generator=torch.Generator().manual_seed(1))
TOKENS = TOKENS.to(ezpz.get_device())
KIND = TOKENS.device.type
if KIND != "cpu":
    torch.set_default_device(TOKENS.device)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(6, 12), nn.Linear(12, 6)

    def forward(self, x):
        return x + self.down(self.up(x).tanh())


class Model(nn.Module):
    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.ends = nn.ModuleList([nn.Embedding(11, 6), nn.Linear(6, 11)])
        self.ends[1].weight = self.ends[0].weight
        self.body = nn.ModuleDict({"blocks": nn.Sequential(Block(), Block())})
        self.register_buffer("offset", torch.randn(6))

    def forward(self, tokens):
        x = self.ends[0](tokens)
        return self.ends[1](self.body["blocks"](x + self.offset.to(x.dtype)))


def gradients(model, tokens):
    nn.functional.cross_entropy(model(tokens).float().mT, tokens.roll(1, 1)).backward()
    found = [parameter.grad for parameter in model.parameters()]
    return [each.full_tensor() if isinstance(each, DTensor) else each for each in found]


def assert_like_one_process(wrapped, **tolerance):
    share = TOKENS.chunk(tp.get_data_parallel_world_size())[tp.get_data_parallel_rank()]
    torch.testing.assert_close(gradients(wrapped, share), gradients(Model(0), TOKENS), **tolerance)


def is_sharded(module):
    return hasattr(module, "unshard")


def check_ddp():
    for options in (
        {},
        {"use_fsdp": False, "device_mesh": ezpz.init_device_mesh_safe(KIND, [4])},
    ):
        wrapped = ezpz.wrap_model(Model(seed=rank), **options)
        assert isinstance(wrapped, nn.parallel.DistributedDataParallel)
        assert_like_one_process(wrapped)


def check_fsdp_by_block():
    mesh = ezpz.init_device_mesh_safe(KIND, (4,))
    wrapped = ezpz.wrap_model(Model(seed=rank), device_mesh=mesh)
    sharded = [name for name, module in wrapped.named_modules() if is_sharded(module)]
    assert sharded == ["", "body.blocks.0", "body.blocks.1"]
    assert wrapped.body["blocks"][0].up.weight.to_local().shape == (3, 6)
    assert_like_one_process(wrapped)


def check_which_modules_are_blocks():
    def holding(**parts):
        module = nn.Identity()
        for name, part in parts.items():
            module.add_module(name, part)
        return module

    def stack():
        return nn.ModuleList([Block(), Block()])

    mesh, linear = ezpz.init_device_mesh_safe(KIND, (4,)), lambda: nn.Linear(6, 6)
    for model, blocks in [
        (nn.Sequential(linear(), nn.Sequential(Block(), Block()), nn.ReLU()), "0 1.0 1.1"),
        (nn.Sequential(linear(), nn.ReLU(inplace=True), linear()), "2"),
        (nn.Sequential(nn.ParameterList([torch.ones(4)]), Block()), "1"),
        (holding(a=Block(), b=Block(), head=linear()), "a b"),
        (
            holding(enc=holding(s=stack()), dec=holding(s=stack())),
            "enc.s.0 enc.s.1 dec.s.0 dec.s.1",
        ),
        # An expert that only some ranks run must not have a collective of its own.
        (nn.Sequential(holding(experts=stack()), holding(experts=stack())), "0 1"),
    ]:
        ezpz.wrap_model(model, device_mesh=mesh)
        found = [name for name, module in model.named_modules() if is_sharded(module)]
        assert found == ["", *blocks.split()]


def check_fsdp_computes_in_bfloat16_and_keeps_fp32():
    mesh = ezpz.init_device_mesh_safe(KIND, (4,))
    wrapped = ezpz.wrap_model(
        Model(seed=rank), dtype="bf16", device_mesh=mesh, reshard_after_forward=False
    )
    assert_like_one_process(wrapped, atol=0.03, rtol=0.05)
    assert wrapped(TOKENS).dtype == torch.bfloat16


def check_a_dtype_alone_casts_and_keeps_whole_weights():
    wrapped = ezpz.wrap_model(Model(seed=rank), dtype="bf16")
    assert wrapped(TOKENS).dtype == torch.bfloat16
    torch.testing.assert_close(wrapped.module.state_dict(), Model(0).state_dict())
    for clone in (copy.deepcopy(wrapped.module), pickle.loads(pickle.dumps(wrapped.module))):
        nn.init.zeros_(clone.ends[1].weight), nn.init.zeros_(clone.ends[1].bias)
        assert not clone(TOKENS).any()


def check_sharding_alone_rounds_nothing():
    model = nn.Linear(1, 4, bias=False).double()
    nn.init.ones_(model.weight)
    wrapped, x = ezpz.wrap_model(model, use_fsdp=True), torch.tensor([1001.0]).double()
    assert is_sharded(wrapped) and wrapped(x).tolist() == [1001] * 4


def check_hybrid_sharding():
    mesh = ezpz.init_device_mesh_safe(KIND, (2, 2), mesh_dim_names=["replicate", "shard"])
    assert_like_one_process(ezpz.wrap_model(Model(seed=rank), dtype="float32", device_mesh=mesh))


def check_grid_before_it_is_made():
    assert not tp.tensor_parallel_is_initialized()
    assert (tp.get_tensor_parallel_world_size(), tp.get_tensor_parallel_rank()) == (1, 0)
    assert (tp.get_data_parallel_world_size(), tp.get_data_parallel_rank()) == (4, rank)
    assert dist.get_process_group_ranks(tp.get_tensor_parallel_group()) == [rank]


def check_grid_order():
    pair, across = [rank // 2 * 2, rank // 2 * 2 + 1], [rank % 2, rank % 2 + 2]
    for sizes, inner, outer in [
        ((2, 1, 1), "tensor", "data"),
        ((2, 1, 2), "tensor", "context"),
        ((1, 2, 2), "context", "pipeline"),
        ((1, 2, 1), "pipeline", "data"),
    ]:
        tp.initialize_tensor_parallel(*sizes, data_parallel_backend="gloo", timeout="60")
        for name in ("tensor", "context", "pipeline", "data"):
            ranks = {inner: pair, outer: across}.get(name, [rank])
            group, *rest = (
                getattr(tp, f"get_{name}_parallel_{what}")()
                for what in ("group", "ranks", "rank", "world_size")
            )
            assert rest == [ranks, ranks.index(rank), len(ranks)]
            assert ezpz.all_gather_object(rank, group) == ranks
        assert tp.get_tensor_parallel_src_rank() == (pair[0] if inner == "tensor" else rank)
    tp.destroy_tensor_parallel()
    assert not tp.tensor_parallel_is_initialized()


def check_tensor_with_data_parallelism():
    ezpz.setup_torch(tensor_parallel_size=2)
    by_hand = Model(seed=rank)  # its weights may be this rank's parts
    ezpz.wrap_model(by_hand)
    torch.testing.assert_close(by_hand.state_dict(), Model(seed=rank % 2).state_dict())
    mesh, model = tp.get_device_mesh(), Model(seed=rank)
    for block in model.body["blocks"]:
        parallelize_module(block, mesh["tp"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
    with raises(ValueError, "device_mesh="):
        ezpz.wrap_model(model, use_fsdp=False)
    wrapped = ezpz.wrap_model(model, device_mesh=mesh["dp"])
    assert wrapped.body["blocks"][0].up.weight.to_local().shape == (3, 6)
    assert_like_one_process(wrapped)


def check_a_context_group_holds_one_model():
    ezpz.setup_torch(context_parallel_size=2)
    for use_fsdp in (False, True):
        assert_like_one_process(ezpz.wrap_model(Model(seed=rank), use_fsdp))


def check_a_ranks_part_of_a_dtensor_is_not_taken_for_the_whole():
    mesh = ezpz.init_device_mesh_safe(KIND, (4,))
    part = DTensor.from_local(torch.tensor(float(rank)), mesh, [Partial()])
    whole = part.redistribute(mesh, [Replicate()])
    assert ezpz.grab_tensor(whole) == 6
    with raises(ValueError, "full_tensor"):
        ezpz.grab_tensor(part)
    with mock.patch.object(values, "warn") as warn:
        assert values.plain_metrics({"part": part, "whole": whole}) == {"whole": 6}
    warn.assert_called_once_with(
        "'part' is left out: it is a rank's part of a DTensor; pass its .full_tensor()"
    )


def check_wrong_arguments():
    with raises(ValueError, "tensor 3 does not divide the world size, 4"):
        ezpz.setup_torch(tensor_parallel_size=3)
    with raises(ValueError, "bf16"):
        ezpz.wrap_model(Block(), dtype="int8")


run_checks(globals())
passed("end")
