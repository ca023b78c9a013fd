"""NumPy arrays and PyTorch's CPU tensors, run by the CPU executor."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

import kernwright
from kernwright.calling.mappings import saved
from kernwright.selection import load
from kernwright.toolchain.nvcc import Nvcc

SPEC = Path(__file__).with_name("ops.yaml")
X, BIAS = np.arange(24, dtype=np.float32).reshape(3, 8), np.arange(8).astype(bfloat16)
WANTED = (2 * X + np.arange(8) - 5).astype(bfloat16)


@pytest.fixture(scope="module")
def kernels():
    return kernwright.load(str(SPEC), device="cpu")


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs PyTorch")


def same(got, wanted):
    np.testing.assert_array_equal(got, wanted, strict=True)


def test_a_second_load_compiles_nothing(kernels, monkeypatch):
    monkeypatch.setattr(Nvcc, "run", None)
    assert list(kernwright.load(SPEC, device="cpu")) == ["affine", "two", "pair", "rows", "flip", "count"]


def test_arguments_go_by_position_or_by_name(kernels):
    same(kernels.affine(X, 2, BIAS, -5), WANTED)
    same(kernels["affine"](X, shift=np.int8(-5), bias=BIAS, alpha=np.float32(2), M=3, out=None), WANTED)
    same(kernels.affine(X[:0], 2, BIAS, -5), WANTED[:0])


def test_numpy_inputs_may_have_any_real_dtype_and_order(kernels):
    same(kernels.affine(np.asfortranarray(X.astype(">f8")), 2.0, np.arange(8), -5), WANTED)


def test_outputs_may_be_given(kernels):
    whole = np.zeros((3, 16), bfloat16)
    half = whole[:, ::2]
    assert kernels.affine(X, 2, BIAS, -5, out=half) is half
    same(half, WANTED)
    assert not whole[:, 1::2].any()


def test_several_outputs_come_in_order_with_the_one_updated_in_place(kernels):
    total, x, given = np.ones(4, np.float32), np.array([1, 2, 300, -4], np.float32), np.zeros(4, np.int8)
    first, low, spaced = kernels.two(total, x, low=given)
    assert first is total and low is given
    assert (total.tolist(), low.tolist(), spaced.tolist()) == ([2, 3, 301, -3], [1, 2, 127, -4], [-1, -2, -300, 4])
    assert kernels.two(total, x, out=(low, spaced))[2] is spaced


def test_outputs_cannot_share_memory(kernels):
    x, y = np.arange(4, dtype=np.float32), np.zeros(8, np.float32)
    for out in [(y[:4], y[:4]), (y[:4], y[3:7]), (y[:4], y[3::-1])]:
        with pytest.raises(ValueError, match="pair refused its arguments: z overlaps y"):
            kernels.pair(x, out=out)
    with pytest.raises(ValueError, match="spaced overlaps total"):
        kernels.two(y[:4], x, spaced=y[::2])
    with pytest.raises(ValueError, match="elements of z share addresses"):
        kernels.pair(x, z=np.lib.stride_tricks.as_strided(y, (4,), (0,)))
    assert not y.any()


def test_outputs_may_interleave_and_lie_over_an_input(kernels):
    y = np.arange(8, dtype=np.float32)
    kernels.pair(y[:4], out=(y[::2], y[::-2]))
    assert y.tolist() == [1, 0, 2, 1, 3, 2, 4, 3]


def test_sizes_come_from_keywords_outputs_and_strides(kernels):
    assert kernels.count(N=4).tolist() == kernels.count(out=np.empty(4, np.int32)).tolist() == [0, 1, 2, 3]
    assert kernels.count(N=8).shape == (8,)
    nans = (np.arange(24, dtype=np.uint16) + 0x7FC1).reshape(3, 8)[:, :4]
    same(kernels.rows(nans.view(bfloat16), out=np.empty((3, 4), bfloat16)).view(np.uint16), nans)


def test_threads_may_share_a_kernel(kernels):
    with ThreadPoolExecutor(4) as pool:
        flipped = pool.map(lambda n: kernels.flip(np.arange(4 * n, dtype=np.float32)), range(1, 9))
    assert [each.tolist() for each in flipped] == [[*range(4 * n)][::-1] for n in range(1, 9)]


def test_a_call_keeps_no_array_alive(kernels):
    x = np.ones((7, 8))
    watched = [weakref.ref(x), weakref.ref(kernels.affine(x, 2, BIAS, 0))]
    del x
    gc.collect()
    assert [each() for each in watched] == [None, None]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda k: k.affine(np.ones((101, 8)), 2, BIAS, 0), "affine refused its arguments: M must be from 0 to 100"),
        (lambda k: k.count(N=5), "count refused its arguments: N must be a multiple of 4 (at N=5)"),
        (lambda k: k.count(), "as count(..., N=...)"),
        (lambda k: k.count(N=4.0), "N must be an integer"),
        (lambda k: k.count(N=2**64 + 4), "N must be an integer that fits i64"),
        (lambda k: k.affine(X, 2, BIAS, 2**31), "shift must be an integer that fits i32, not 2147483648"),
        (lambda k: k.affine(X, "2", BIAS, 0), "alpha must be a real number, not str"),
        (lambda k: k.affine(X, 2, BIAS), "was not given shift"),
        (lambda k: k.affine(X, 2, BIAS, 0, WANTED), "pass outputs as out=..."),
        (lambda k: k.affine(X, 2, BIAS, 0, x=X), "x was given twice"),
        (lambda k: k.affine(X, 2, BIAS, shfit=0), "did you mean 'shift'?"),
        (lambda k: k.affine(X, 2, BIAS, 0, M=4), "which is (4, 8) at M=4; but its array has the shape (3, 8)"),
        (lambda k: k.affine(X[0], 2, BIAS, 0), "x is f32[M, 8], but its array has the shape (8,)"),
        (lambda k: k.affine(X + 1j, 2, BIAS, 0), "has the dtype complex64"),
        (lambda k: k.affine(X, 2, [1] * 8, 0), "bias must be a NumPy, PyTorch, CuPy or PyCUDA array, not list"),
        (lambda k: k.affine(X, 2, BIAS, 0, out=X), "y is bf16[M, 8], but its array has the dtype float32"),
        (lambda k: k.affine(X, 2, BIAS, 0, out=np.broadcast_to(BIAS, (3, 8))), "its array is read-only"),
        (lambda k: k.affine(X, 2, BIAS, 0, stream=None), "`stream` is for PyCUDA arrays"),
        (lambda k: k.flip(np.ones(4)), "convert it to float32"),
        (lambda k: k.two(X[0, :4], X[0, :4], out=X), "an array for each of: low, spaced"),
        (lambda k: kernwright.load(SPEC, arch="sm_75"), "cannot load for 'sm_75'"),
    ],
)
def test_refusals(kernels, call, message):
    with pytest.raises(kernwright.KernwrightError) as raised:
        call(kernels)
    assert message in str(raised.value)


def test_a_misspelt_kernel(kernels):
    with pytest.raises(AttributeError, match="did you mean 'affine'"):
        kernels.afine  # noqa: B018


def test_cpu_tensors(kernels, torch):
    x, bias = torch.from_numpy(X), torch.nn.Parameter(torch.arange(8).bfloat16())
    y = kernels.affine(x, 2, bias, -5)
    assert y.dtype == torch.bfloat16 and y.tolist() == WANTED.astype(float).tolist()
    with pytest.raises(ValueError, match="x is PyTorch's, bias is NumPy's"):
        kernels.affine(x, 2, BIAS, -5)
    with pytest.raises(ValueError, match="convert it to float32"):
        kernels.affine(x.double(), 2, bias, -5)
    with pytest.raises(ValueError, match="z overlaps y"):
        kernels.pair(torch.ones(4), out=(torch.zeros(4),) * 2)


def test_the_operators_pass_pytorchs_own_checks(kernels, torch):
    ops = kernwright.torch_ops(kernels)
    assert kernwright.torch_ops(kernels).affine is ops.affine
    torch.library.opcheck(ops.affine, (torch.from_numpy(X), 2.0, torch.ones(8).bfloat16(), 1))
    torch.library.opcheck(ops.two, (torch.ones(4), torch.ones(4)))
    torch.library.opcheck(ops.flip, (torch.arange(8.0),))
    torch.library.opcheck(ops.rows, (torch.ones(3, 8).bfloat16()[:, :4],))
    torch.library.opcheck(ops.count, (), {"N": 4, "device": torch.device("cpu")})


def test_the_operators_compile_into_one_graph_for_all_sizes(kernels, torch):
    ops = kernwright.torch_ops(kernels)

    def model(x, bias, total):
        low, spaced = ops.two(total, x[0, :4])
        return ops.affine(x + 1, 2.0, bias, -7).float() + total.sum(), low + spaced

    compiled, bias = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager"), torch.arange(8).bfloat16()
    for rows, stance in ((3, "default"), (5, "fail_on_recompile")):
        x, total = torch.arange(rows * 8.0).reshape(rows, 8).clone(), torch.zeros(4)
        with torch.compiler.set_stance(stance):
            y, zeros = compiled(x, bias, total)
        assert torch.equal(y, 2 * x + bias - 5 + 6) and total.tolist() == [0, 1, 2, 3] and not zeros.any()


def test_a_direct_call_in_a_compiled_function_only_breaks_its_graph(kernels, torch):
    compiled = torch.compile(lambda x: kernels.affine(x + 1, 2.0, torch.zeros(8).bfloat16(), 0) - 2, backend="eager")
    assert compiled(torch.from_numpy(X)).tolist() == (2 * X).tolist()


def test_what_a_kernel_does_not_write_is_zero_in_a_new_output_and_stays_in_a_given_one():
    part = {"inputs": {"x": "f32[2]"}, "outputs": {"y": "f32[4]"}, "compute": "y[1 + i] = x[i]"}
    kernel = kernwright.load({"kernels": {"part": part}}, device="cpu").part
    assert kernel(np.ones(2)).tolist() == [0, 1, 1, 0]
    assert kernel(np.ones(2), out=np.full(4, 7, np.float32)).tolist() == [7, 1, 1, 7]


def test_kernels_in_a_mapping_may_share_their_parts():
    shared = {"inputs": {"x": "f32[2]"}, "outputs": {"y": "f32[2]"}}
    spec = {
        "kernels": {"twice": shared | {"compute": "y[i] = 2 * x[i]"}, "next": shared | {"compute": "y[i] = x[i] + 1"}}
    }
    assert [plan.kernel.formula for plan in load([saved(spec)])[0].plans] == [
        ("y[i] = 2 * x[i]",),
        ("y[i] = x[i] + 1",),
    ]
