"""The peers' source. What runs it needs PyTorch or JAX, for which the CPU will do."""

import sys
from itertools import product

import numpy as np
import pytest

from bench.report.peer_source import PeerSource, in_turn
from bench.report.workloads import NotApplicableError, read_workloads
from support import kernels, small_integers

SPEC = kernels("""
    padded: {inputs: {x: {type: "f32[2, 6, 3, 5]", outside: 0}}, layout: NCHW -> NCHW4c}
    margin: {inputs: {x: {type: "f32[3, 5]", outside: 0}}, outputs: {y: "f32[8, 3]"}, compute: "y[j, i] = x[i, j - 1]"}
    clamped: {inputs: {x: {type: "f32[2, 6, 3, 5]", outside: clamp}}, layout: NCHW -> NCHW4c}
    residual:
      inputs: {a: "f16[8, 16]", b: "f16[16, 24]", c: "f16[8, 24]"}
      outputs: {d: "f16[8, 24]"}
      compute: d[m, n] = sum(a[m, k] * b[k, n]) + 2 * c[m, n]
    reread:
      inputs: {a: "f16[8, 16]", b: "f16[16, 24]", c: "f16[8, 24]"}
      outputs: {d: "f16[8, 24]"}
      compute: d[m, n] = (sum(a[m, k] * b[k, n]) + c[m, n]) * c[m, n]
    single:
      inputs: {a: "f32[8, 16]", b: "f32[24, 16]"}
      outputs: {c: "f32[8, 24]"}
      compute: c[m, n] = sum(a[m, k] * b[n, k])
    wide_sums:
      inputs: {a: "bf16[16, 8]", b: "bf16[16, 24]"}
      outputs: {c: "f32[8, 24]"}
      compute: c[m, n] = sum(a[k, m] * b[k, n])
    halves:
      inputs: {x: "f16[8, 16]", w: "f16[48, 16]", bias: "f16[48]"}
      outputs: {y: "f16[8, 24]"}
      compute: y[m, n] = (sum(x[m, k] * w[n, k]) + bias[n]) * relu(sum(x[m, k] * w[n + 24, k]) + bias[n + 24])
      ranges: {n: 24}
    scaled:
      arch: sm_89
      inputs: {x: "e4m3[32, 16]", w: "e4m3[48, 16]", down: "f32[32]", across: "f32[48]"}
      outputs: {y: "bf16[32, 48]"}
      compute: y[m, n] = sum(x[m, k] * w[n, k]) * down[m] * across[n]
    requantised:
      inputs: {x: "i8[32, 16]", w: "i8[24, 16]", scale: "f32[24]"}
      outputs: {y: "i8[32, 24]"}
      compute: y[m, n] = clamp(sum(x[m, k] * w[n, k]) * scale[n] / 4, -3, 9)
    vector: {inputs: {a: "f16[8, 16]", x: "f16[16]"}, outputs: {y: "f16[8]"}, compute: "y[m] = sum(a[m, k] * x[k])"}
    embedded:
      inputs: {ids: "i32[5, 4]", table: {type: "f32[7, 16]", outside: clamp}}
      outputs: {y: "f32[5, 4, 16]"}
      compute: y[b, t, d] = table[ids[b, t] + 3, d]
    picked:
      inputs: {x: {type: "f32[8, 7]", outside: 0}, label: "i64[8]"}
      outputs: {y: "f32[8]"}
      compute: y[t] = max(x[t, v]) - x[t, label[t] + 3]
    bags:
      inputs: {first: "i32[4]", ids: "i64[900]", table: {type: "f16[7, 16]", outside: 0}}
      outputs: {y: "f32[3, 16]"}
      ranges: {b: 3}
      compute: y[b, d] = sum(where(first[b] <= k < first[b + 1], table[ids[k], d], 0))
    csr:
      inputs: {first: "i32[4]", ids: "i32[900]", x: {type: "f64[7]", outside: 0}, value: "f64[900]"}
      outputs: {y: "f64[3]"}
      ranges: {i: 3}
      compute: y[i] = sum(where(first[i] <= k < first[i + 1], value[k] * x[ids[k]], 0))
    centred:
      inputs: {x: "f32[8, 16]"}
      outputs: {y: "f32[8, 16]"}
      compute: y[m, n] = x[m, n] - max(x[m, j]) + sum(x[m, i] * x[m, i])
""")
# What each gives, from its inputs in order.
MEANINGS = {
    "single": lambda a, b: a @ b.T,
    "wide_sums": lambda a, b: a.T @ b,
    "halves": lambda x, w, bias: (x @ w.T + bias)[:, :24] * np.maximum(x @ w.T + bias, 0)[:, 24:],
    "scaled": lambda x, w, down, across: x @ w.T * down[:, None] * across,
    "requantised": lambda x, w, scale: np.rint(np.clip(x @ w.T * scale / 4, -3, 9)),
    "vector": lambda a, x: a @ x,
    "embedded": lambda ids, table: table[ids.astype(int) + 3],
    "picked": lambda x, label: x.max(axis=1) - x[np.arange(8), label.astype(int) + 3],
    "centred": lambda x: x - x.max(axis=1, keepdims=True) + (x * x).sum(axis=1, keepdims=True),
}


@pytest.fixture(scope="module")
def workloads(tmp_path_factory):
    (path := tmp_path_factory.mktemp("peers") / "ops.yaml").write_text(SPEC)
    return read_workloads([path])


def defined(workload, library, epilogue=False):
    """The peer, and what makes its arrays."""
    module = pytest.importorskip(library)
    names = {"torch": module, "F": module.nn.functional} if library == "torch" else {"jnp": module.numpy}
    names |= {"device": "cpu"} if library == "torch" else {"nn": module.nn}
    exec(PeerSource(workload, {}, library, epilogue).text, names)
    return names["peer"], module.tensor if library == "torch" else module.numpy.asarray


@pytest.mark.parametrize(
    ("name", "library", "epilogue"),
    [*product(MEANINGS, ["torch", "jax"], [False]), ("halves", "torch", True), ("scaled", "torch", True)],
)
def test_products_and_reductions(workloads, name, library, epilogue):
    workload = workloads[name]
    peer, array = defined(workload, library, epilogue)
    if (name, library) == ("wide_sums", "torch"):
        pytest.skip("out_dtype needs CUDA")
    tensors = [tensor for tensor in workload.plan.kernel.tensors if tensor.is_input]
    values = [small_integers(*tensor.shape_at({}), seed=number) for number, tensor in enumerate(tensors)]
    arguments = []
    for tensor, each in zip(tensors, values, strict=True):
        flat, dtype = array(each.ravel().astype(np.float32)), tensor.dtype.numpy
        arguments.append(flat.to(getattr(sys.modules[library], dtype)) if library == "torch" else flat.astype(dtype))
    (result,) = peer(*arguments)
    assert str(result.dtype).removeprefix("torch.") == workload.plan.kernel.outputs[0].dtype.numpy
    result = result.float() if library == "torch" else result.astype(np.float32)
    np.testing.assert_allclose(result, MEANINGS[name](*values).ravel(), rtol=2**-8)


@pytest.mark.parametrize("name", ["embedded", "picked"])
def test_a_gather_for_jax_means_the_same_to_numpy(workloads, name):
    names, tensors = {"jnp": np}, [tensor for tensor in workloads[name].plan.kernel.tensors if tensor.is_input]
    exec(PeerSource(workloads[name], {}, "jax").text, names)
    values = [small_integers(*tensor.shape_at({})).astype(tensor.dtype.numpy) for tensor in tensors]
    np.testing.assert_array_equal(names["peer"](*map(np.ravel, values))[0], MEANINGS[name](*values).ravel())


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("name", ["bags", "csr"])
def test_segments_take_pytorchs_own_calls(workloads, name):
    with pytest.raises(NotApplicableError, match="segments"):
        PeerSource(workloads[name], {}, "jax")
    assert {"bags": "embedding_bag", "csr": "sparse_csr"}[name] in PeerSource(workloads[name], {}, "torch").text
    peer, array = defined(workloads[name], "torch")
    tensors = [tensor for tensor in workloads[name].plan.kernel.tensors if tensor.is_input]
    values = [
        np.array([0, 2, 2, 900]),
        np.arange(900) % 7,
        *(small_integers(*each.shape_at({})) for each in tensors[2:]),
    ]
    (result,) = peer(*(array(x.ravel().astype(each.dtype.numpy)) for x, each in zip(values, tensors, strict=True)))
    terms = values[2][values[1]] * (values[3] if name == "csr" else 1)
    np.testing.assert_array_equal(result, np.ravel([each.sum(0) for each in np.split(terms, [2, 2])]))


def test_f32_is_not_multiplied_as_tf32_nor_are_wide_sums_rounded(workloads):
    assert "precision='highest'" in PeerSource(workloads["single"], {}, "jax").text
    assert "out_dtype=torch.float32" in PeerSource(workloads["wide_sums"], {}, "torch").text


def test_cublaslt_takes_both_halves_biases_and_fp8s_scales(workloads):
    assert PeerSource(workloads["halves"], {}, "torch", epilogue=True).text.count("addmm") == 2
    assert " * " not in PeerSource(workloads["scaled"], {}, "torch", epilogue=True).text


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_a_padded_read_is_padded_then_permuted(workloads, library):
    peer, array = defined(workloads["padded"], library)
    x, wanted = np.arange(180, dtype=np.float32), np.zeros((2, 8, 3, 5))
    wanted[:, :6] = x.reshape(2, 6, 3, 5)
    np.testing.assert_array_equal(peer(array(x))[0], wanted.reshape(2, 2, 4, 3, 5).transpose(0, 1, 3, 4, 2).ravel())
    peer, array = defined(workloads["margin"], library)
    np.testing.assert_array_equal(peer(array(x[:15]))[0], np.pad(x[:15].reshape(3, 5), [(0, 0), (1, 2)]).T.ravel())


def test_a_clamped_read_has_no_peer(workloads):
    with pytest.raises(NotApplicableError, match="not a view"):
        PeerSource(workloads["clamped"], {}, "torch")


def test_a_matrix_addend_is_not_copied(workloads):
    assert ".addmm_(" in PeerSource(workloads["residual"], {}, "torch", epilogue=True).text
    peer, array = defined(workloads["residual"], "torch", epilogue=True)
    a, b, c = (small_integers(*shape).astype(np.float16) for shape in [(8, 16), (16, 24), (8, 24)])
    arguments = [array(each.ravel()) for each in (a, b, c)]
    (result,) = peer(*arguments)
    np.testing.assert_array_equal(result, (a @ b + 2 * c).ravel())
    assert result.data_ptr() == arguments[2].data_ptr()


def test_an_addend_that_is_read_again_is_not_overwritten(workloads):
    with pytest.raises(NotApplicableError, match="no epilogue"):
        PeerSource(workloads["reread"], {}, "torch", epilogue=True)


def test_each_of_xlas_calls_waits_for_the_one_before():
    results = in_turn(lambda x: f"f({x})", ["a", "b", "c"], lambda pair: (pair[0], [f"{pair[1][0]} after {pair[0]}"]))
    assert results == ["f(a)", "f(b after f(a))", "f(c after f(b after f(a)))"]
