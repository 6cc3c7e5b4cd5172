"""The block formats against torchao, bit for bit, and the gradient of fake_quantize against PyTorch's."""

import re

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("torchao")

import torch
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize, per_tensor_amax_to_scale
from torchao.prototype.mx_formats.utils import to_blocked
from torchao.quantization.quant_primitives import _choose_scale_float8, _quantize_affine_float8

from gpukern.rounding import fake_quantize, quantize_blocks
from tests.interop.frameworks import import_jax
from tests.operations.test_block_options import SIGNS
from tests.operations.test_blocks import REAL
from tests.support import ROOT, assert_same_bits

pytestmark = pytest.mark.frameworks
ELEMENTS = {"mxfp8": torch.float8_e4m3fn, "mxfp4": torch.float4_e2m1fn_x2}
NORMAL = torch.randn(256, 256, generator=torch.Generator().manual_seed(0))


def assert_same_bytes(got, expected):
    assert_same_bits(*([tensor.contiguous().view(torch.uint8).numpy() for tensor in own] for own in (got, expected)))


@pytest.mark.parametrize("format", ELEMENTS)
@pytest.mark.parametrize("mode", ["floor", "rceil", "even", "ceil"])
def test_mx_scale_modes(backend, format, mode):
    # Every bfloat16 fraction is some block's peak.
    peaks = (1 + torch.arange(128) / 128)[:, None] * torch.linspace(-1, 0.9, 128)
    x = torch.cat([torch.tensor(REAL) * torch.logspace(-25, 25, 32)[:, None], peaks, torch.zeros(1, 128)]).bfloat16()
    blocks = quantize_blocks(x, format, scale_rounding=mode)
    assert_same_bytes([blocks.scales, blocks.codes], to_mx(x, ELEMENTS[format], 32, ScaleCalculationMode(mode)))


def test_mx_along_axis_zero_and_its_swizzled_scales(backend):
    x = NORMAL[:160, :200].contiguous()
    blocks, (scales, codes) = quantize_blocks(x, "mxfp8", axis=0), to_mx(x.T.contiguous(), ELEMENTS["mxfp8"], 32)
    assert_same_bytes([blocks.codes, blocks.scales, blocks.swizzled_scales()], [codes, scales, to_blocked(scales)])


def test_nvfp4(backend):
    blocks, global_scale = quantize_blocks(NORMAL, "nvfp4"), per_tensor_amax_to_scale(NORMAL.abs().max())
    scales, codes = nvfp4_quantize(NORMAL, 16, global_scale)
    assert blocks.global_scale == global_scale
    assert_same_bytes([blocks.codes, blocks.scales, blocks.swizzled_scales()], [codes, scales, to_blocked(scales)])


@pytest.mark.parametrize("block", [(1, 128), (128, 128)])
def test_fp8(backend, block):
    blocks, scales = quantize_blocks(NORMAL, "fp8", block=block), _choose_scale_float8(NORMAL, list(block))
    assert_same_bytes([blocks.codes, blocks.scales], [_quantize_affine_float8(NORMAL, scales), scales])


def test_the_code_on_the_page_about_handing_blocks_over():
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/block-formats.md").read_text(), re.DOTALL):
        exec(code, names)
    assert torch.equal(
        names["mx"].dequantize(torch.float32), fake_quantize(names["w"].float(), "mxfp8", scale_rounding="rceil")
    )
    torch.testing.assert_close(names["nv"].dequantize(torch.float32), fake_quantize(names["w"].float(), "nvfp4"))


def gradient(function, x):
    x = x.clone().requires_grad_()
    function(x).backward(NORMAL[: len(x), : x.shape[1]].to(x.dtype))
    return x.grad


def test_the_gradient_of_a_dtype_is_pytorchs(backend):
    x, scale, zero = (
        torch.arange(-96, 96).reshape(64, 3) / 8,
        torch.tensor([0.5, 0.25, 1]),
        torch.tensor([0, 2, -3]).int(),
    )
    ours = gradient(lambda x: fake_quantize(x, "int4", scale, zero_point=zero, axis=1), x)
    theirs = gradient(lambda x: torch.fake_quantize_per_channel_affine(x, scale, zero, 1, -8, 7), x)
    assert torch.equal(ours, theirs)
    assert 0.2 < (ours == 0).float().mean() < 0.8
    float8 = gradient(lambda x: fake_quantize(x, "float8_e4m3fn", 1 / 64), x)
    assert torch.equal(float8 != 0, x.abs() <= 7)


def test_the_gradient_of_blocks_passes_through_and_is_rotated_back(backend):
    from scipy.linalg import hadamard

    x, rotation = NORMAL[:32, :5], torch.tensor(np.diag(SIGNS) @ hadamard(16) / 4).float()
    assert torch.equal(gradient(lambda x: fake_quantize(x, "mxfp8", axis=0), x), NORMAL[:32, :5])
    ours = gradient(lambda x: fake_quantize(x, "mxfp8", axis=0, hadamard=SIGNS), x)
    torch.testing.assert_close(ours, gradient(lambda x: (x.T.reshape(-1, 16) @ rotation).reshape(5, 32).T, x))


def test_the_gradient_under_compile_and_in_jax():
    jax = import_jax()

    def int4(x):
        return fake_quantize(x, "int4", 0.125)

    expected = gradient(int4, NORMAL)
    assert torch.equal(gradient(torch.compile(int4, fullgraph=True, backend="aot_eager"), NORMAL), expected)
    in_jax = jax.jit(jax.grad(lambda x: (int4(x) * NORMAL.numpy()).sum()))(NORMAL.numpy())
    assert_same_bits(np.asarray(in_jax), expected.numpy())
