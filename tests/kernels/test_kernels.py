"""The first-layer kernels, compared with a float64 matrix product."""

import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from actstress.kernels import first_layer
from actstress.kernels.first_layer import KernelProduct

# (seed_count, unit_count, input_size, batch_size)
SHAPES = [(1, 1, 1, 1), (3, 10, 784, 97), (2, 16, 256, 5), (2, 70, 65, 64)]
IMAGE_SHAPES = {784: (1, 28, 28), 65: (1, 5, 13), 256: (2, 8, 16)}  # by input size

requires_triton = pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")


def assert_kernel_matches_matmul(create_kernel, shape, dtype, device="cpu"):
    """Check the product and the weight's gradient, to float32 accuracy."""
    seed_count, unit_count, input_size, batch_size = shape
    rng = np.random.default_rng(0)
    inputs = rng.uniform(1, 255, (40, input_size)) * (rng.random((40, input_size)) < 0.3)
    inputs[1] = 0
    inputs[-1] = 255
    inputs = torch.tensor(inputs.astype(dtype), device=device)
    rows = rng.integers(40, size=(seed_count, batch_size))
    rows = torch.tensor(rows, dtype=torch.int32, device=device)
    rows[0, 0] = 1  # the all-zero row
    rows[-1, -1] = 39  # the dense row

    def sample_tensor(last_axis_size):
        values = rng.normal(size=(seed_count, unit_count, last_axis_size))
        return torch.tensor(values, dtype=torch.float32, device=device)

    weight = sample_tensor(input_size)
    grad = sample_tensor(batch_size)
    product = KernelProduct.apply(create_kernel(inputs), weight.requires_grad_(), rows)
    (weight_grad,) = torch.autograd.grad(product, weight, grad)
    batches = inputs[rows].double()
    for actual, expected in (
        (product.detach(), weight.detach().double() @ batches.mT),
        (weight_grad, grad.double() @ batches),
    ):
        tolerance = 1e-5 * expected.abs().max().item()
        torch.testing.assert_close(actual.double(), expected, rtol=0, atol=tolerance)


def check_gathered_kernel_on_cpu():
    """Run in a subprocess, since `TRITON_INTERPRET` must be set before the kernel is imported."""
    import triton.language as tl

    from actstress.kernels.gathered import GatheredKernel

    for shape in SHAPES:
        for dtype in (np.uint8, np.float32):
            # One float16 term is far outside the tolerance, so this checks the lower terms too.
            assert_kernel_matches_matmul(
                lambda inputs: GatheredKernel(inputs, tl.float16), shape, dtype
            )


def run_in_subprocess(source_code, **environment):
    process = subprocess.run(
        [sys.executable, "-c", source_code],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("shape", [*SHAPES, (1, 3, 70_000, 3)])
def test_sparse_kernel_matches_matmul(shape, dtype):
    from actstress.kernels.sparse import SparseKernel

    input_size = shape[2]
    example_shape = IMAGE_SHAPES.get(input_size, (input_size,))
    assert_kernel_matches_matmul(lambda inputs: SparseKernel(inputs, example_shape), shape, dtype)


def test_sparse_kernel_runs_without_cache_directory():
    run_in_subprocess(
        "from numba.core.caching import CacheImpl\n"
        "CacheImpl._locator_classes = []\n"
        "from tests.kernels.test_kernels import *\n"
        "test_sparse_kernel_matches_matmul(SHAPES[1], np.uint8)"
    )


@pytest.mark.gpu
@requires_triton
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("shape", SHAPES)
def test_gathered_kernel_matches_matmul(shape, dtype):
    from actstress.kernels.gathered import GatheredKernel

    assert_kernel_matches_matmul(GatheredKernel, shape, dtype, "cuda")


@requires_triton
def test_gathered_kernel_matches_matmul_in_triton_interpreter():
    source_code = "from tests.kernels.test_kernels import *; check_gathered_kernel_on_cpu()"
    run_in_subprocess(source_code, TRITON_INTERPRET="1")


@requires_triton
@pytest.mark.parametrize("is_backward", [False, True])
@pytest.mark.parametrize(
    ("dtype", "pointer_type", "operand_type"),
    [(torch.uint8, "*u8", "bf16"), (torch.float32, "*fp32", "tf32")],
)
def test_gathered_kernel_compiles_for_h100_tensor_cores(
    dtype, pointer_type, operand_type, is_backward
):
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from actstress.kernels.gathered import compute_gathered_product, get_kernel_constants

    inputs = torch.zeros(1, 784, dtype=dtype)
    constants = get_kernel_constants(inputs, 10, is_backward, triton.language.bfloat16)
    signature = {
        "inputs": pointer_type,
        "rows": "*i32",
        "left": "*fp32",
        "output": "*fp32",
        "batch_size": "i32",
        **dict.fromkeys(constants, "constexpr"),
    }
    source = ASTSource(compute_gathered_product, signature, constants)
    assembly = triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm
    assert assembly["cubin"]
    assert any("mma" in line and operand_type in line for line in assembly["ptx"].splitlines())


def test_list_kernels_returns_dense_on_gpu_without_triton(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(first_layer, "find_spec", lambda name: None)
    assert first_layer.list_kernels(torch.ones(2, 2), 20, 10) == ["dense"]
