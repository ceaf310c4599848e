"""On 2 ranks, models with fp32 buffers train under FSDP2 in bf16 as they do unwrapped in fp32."""

import copy

import torch
from checking import passed, run_checks
from torch import nn
from torch.utils.checkpoint import checkpoint

import ezpz

ezpz.setup_torch()
device = ezpz.get_device()
ezpz.seed_everything(1)  # every rank has the same batch, so the mean gradient is one process's


def assert_near(found, expected):
    assert (found.float() - expected).norm() <= 0.1 * expected.norm(), (found, expected)


def assert_trains_alike(model, *shape):
    model.to(device)
    plain, wrapped = copy.deepcopy(model), ezpz.wrap_model(model, True, "bf16")
    assert hasattr(wrapped, "unshard")
    for _ in range(2):
        x = torch.randn(*shape, device=device)
        outputs = [wrapped(x), plain(x)]
        assert_near(*outputs)
        target = torch.randn_like(outputs[1])
        for output in outputs:
            (output.float() - target).square().mean().backward()
    assert_near(
        torch.cat([each.grad.full_tensor().flatten() for each in wrapped.parameters()]),
        torch.cat([each.grad.flatten() for each in plain.parameters()]),
    )
    assert list(wrapped.state_dict()) == list(plain.state_dict())
    for found, expected in zip(wrapped.buffers(), plain.buffers(), strict=True):
        assert found.dtype == expected.dtype
        torch.testing.assert_close(found, expected, atol=0.02, rtol=0.02)
    with torch.no_grad():
        assert_near(wrapped.eval()(x), plain.eval()(x))


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4)

    def branch(self, x):
        return self.norm(self.conv(x)).tanh_()

    def forward(self, x):
        return x + checkpoint(self.branch, x, use_reentrant=False)


class Shift(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("offset", torch.randn(8))

    def forward(self, x):
        return x + self.offset


class MaskedAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.norm = nn.Parameter(torch.randn(8, 8) / 4), nn.LayerNorm(8)
        self.register_buffer("mask", torch.full((5, 5), -torch.inf).triu(1))

    def forward(self, x):
        scores = (x @ self.weight @ x.mT + self.mask).softmax(-1)
        return self.norm(scores @ x + self.mask[0, 0:1])


class Angles(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("frequencies", torch.rand(1, 8))

    def forward(self, x):
        positions = torch.arange(5000.0, 5000 + len(x), device=x.device)[:, None]
        return x * (positions @ self.frequencies).cos().to(x.dtype)


def check_norm_layers_with_running_statistics():
    for norm in (
        nn.BatchNorm1d(4),
        nn.BatchNorm1d(4, affine=False),
        nn.InstanceNorm1d(4, affine=True, track_running_stats=True),
        *([] if device.type == "cpu" else [nn.SyncBatchNorm(4)]),
    ):
        assert_trains_alike(nn.Sequential(nn.Linear(8, 8), norm, nn.Linear(8, 8)), 256, 4, 8)


def check_batch_norm_inside_checkpointed_blocks():
    assert_trains_alike(nn.Sequential(Residual(), Residual()), 8, 4, 6, 6)


def check_a_buffer_that_is_added_before_torchs_layers():
    encoder = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, activation="gelu", batch_first=True)
    block = nn.Sequential(Shift(), nn.LayerNorm(8), Shift(), encoder, Shift(), nn.Linear(8, 8))
    assert_trains_alike(nn.Sequential(block, copy.deepcopy(block)), 16, 5, 8)


def check_a_buffer_beside_weights():
    assert_trains_alike(MaskedAttention(), 16, 5, 8)


def check_rotary_angles_keep_their_precision():
    assert_trains_alike(nn.Sequential(nn.Linear(8, 8), Angles(), nn.Linear(8, 8)), 16, 8)


def check_the_root_keeps_its_weights_for_the_backward_pass():
    model = nn.Sequential(nn.Linear(8, 8))
    model.scale = nn.Parameter(torch.ones(8))
    ezpz.wrap_model(model.to(device), use_fsdp=True)(torch.ones(8, 8, device=device))
    assert hasattr(model[0].weight, "device_mesh") and not hasattr(model.scale, "device_mesh")


run_checks(globals())
passed("end")
