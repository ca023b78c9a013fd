"""Four-bit tensors: NumPy's arrays hold their values, and every other library's hold their bytes."""

import ml_dtypes
import numpy as np
import pytest

import kernwright
from kernwright.calling import libraries

SPEC = {
    "arch": "sm_80",
    "kernels": {
        "from_gptq": {
            "sizes": {"N": {"typical": 4}},
            "inputs": {"q": "u4[2, N, 8]", "s": "e8m0[2]"},
            "outputs": {"rows": "u4[N, 16]"},
            "compute": "rows[n, k] = q[k // 8, n, k % 8] * s[k // 8]",
        },
        "negate": {
            "sizes": {"N": {"typical": 4}},
            "inputs": {"x": "e2m1[N]"},
            "outputs": {"y": "e2m1[N]"},
            "compute": "y[n] = -x[n]",
        },
        "every_other": {
            "inputs": {"x": {"type": "u4[3]", "strides": [4]}},
            "outputs": {"y": "u8[3]"},
            "compute": "y[n] = x[n]",
        },
    },
}
Q = np.random.default_rng(0).integers(0, 8, (2, 3, 8), np.uint8)
ROWS = np.hstack([Q[0], 2 * Q[1]])


def packed(values):
    return values[..., ::2] | values[..., 1::2] << 4


class Memory(libraries.NumPy):
    """NumPy's arrays, taken as those of a library that may not be installed."""

    holds_memory = True


@pytest.fixture
def kernels():
    return kernwright.load(SPEC, device="cpu")


@pytest.fixture(params=["a stand-in", "PyTorch"])
def array(request, monkeypatch):
    if request.param == "PyTorch":
        return pytest.importorskip("torch", reason="needs PyTorch").from_numpy
    monkeypatch.setattr("kernwright.calling.calls.library_of", lambda kind: Memory())
    return np.asarray


def test_numpy_has_a_value_for_each_element(kernels):
    rows = kernels.from_gptq(Q, np.array([1, 2]))
    np.testing.assert_array_equal(rows, ROWS.astype(ml_dtypes.uint4), strict=True)
    assert kernels.negate(np.array([0.5, -6, 3])).tolist() == [-0.5, 6, -3]


@pytest.mark.parametrize(("dtype", "shape"), [("i4", (2, 3)), ("i4", 6), ("i1", 24), ("i2", 12), ("i8", 3)])
def test_other_libraries_have_the_bytes(kernels, array, dtype, shape):
    rows = kernels.from_gptq(array(packed(Q).ravel().view(dtype).reshape(shape)), array(np.array([127, 128], np.uint8)))
    np.testing.assert_array_equal(np.asarray(rows), packed(ROWS), strict=True)


def test_an_odd_size_is_given_by_keyword(kernels, array):
    x = array(np.array([0x21, 0x73], np.uint8))
    assert kernels.negate(x).tolist() == [0xA9, 0xFB] and kernels.negate(x, N=3).tolist() == [0xA9, 0x0B]


def test_a_strided_tensor_is_its_buffer(kernels, array):
    buffer = np.array([0, 0xF1, 0, 0xF2, 0, 0xF3], np.uint8)
    assert kernels.every_other(array(buffer[1:])).tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="does not reach over 5 bytes"):
        kernels.every_other(array(buffer[2:]))


@pytest.mark.parametrize(
    ("q", "message"),
    [
        (Q, r"pass its 24 bytes, two elements to each, as uint8 of the shape \(2, 3, 4\)"),
        (np.zeros((3, 2), np.int32), r"its array has the shape \(3, 2\)"),
        (np.zeros((3, 2), np.int32).T, "make it contiguous"),
        (np.zeros((2, 3), np.float32), "pass its packed bytes"),
    ],
)
def test_what_is_not_the_tensors_memory_is_refused(kernels, array, q, message):
    with pytest.raises(ValueError, match=message):
        kernels.from_gptq(array(q), array(np.zeros(2, np.uint8)), N=3)


def test_the_operators_give_packed_bytes(kernels):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    x = torch.tensor([0x21, 0x73], dtype=torch.uint8)
    assert kernels.negate(x.view(torch.float4_e2m1fn_x2)).tolist() == [0xA9, 0xFB]
    torch.library.opcheck(kernwright.torch_ops(kernels).negate, (x,))
