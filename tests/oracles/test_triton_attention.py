"""Flash attention as Triton compiles it runs in the executor: one product's sums become the next one's A."""

import re

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl

from running_triton import Described, run

BATCH, QUERIES, KEYS, HEADS, WIDTH = 2, 72, 200, 2, 64


@triton.jit
def attend(queries, keys, values, is_seen, top, total, sums):
    """One tile of keys, for the online softmax."""
    scores = tl.where(is_seen, tl.dot(queries, keys.T) * 0.25, -float("inf"))
    higher = tl.maximum(top, tl.max(scores, 1))
    powers, shrink = tl.exp2(scores - higher[:, None]), tl.exp2(top - higher)
    return higher, total * shrink + tl.sum(powers, 1), tl.dot(powers.to(values.dtype), values, sums * shrink[:, None])


@triton.jit
def load(x, batch, head, first, count, HEADS: tl.constexpr, IS_DESCRIBED: tl.constexpr):
    if IS_DESCRIBED:
        tile = x.load([batch, first, head, 0]).reshape(64, 64)
    else:
        tokens = first + tl.arange(0, 64)[:, None]
        tile = tl.load(x + ((batch * count + tokens) * HEADS + head) * 64 + tl.arange(0, 64), tokens < count, 0)
    return tile


@triton.jit
def causal(q, k, v, o, T: tl.constexpr, U: tl.constexpr, HEADS: tl.constexpr, IS_DESCRIBED: tl.constexpr):
    first_row, head, batch = tl.program_id(0) * 64, tl.program_id(1), tl.program_id(2)
    rows = first_row + tl.arange(0, 64)[:, None]
    queries = load(q, batch, head, first_row, T, HEADS, IS_DESCRIBED)
    top, total = tl.full((64,), -float("inf"), tl.float32), tl.zeros((64,), tl.float32)
    sums = tl.zeros((64, 64), tl.float32)
    for first in range(0, tl.minimum(first_row + 64 + U - T, U), 64):
        keys = load(k, batch, head, first, U, HEADS, IS_DESCRIBED)
        values = load(v, batch, head, first, U, HEADS, IS_DESCRIBED)
        top, total, sums = attend(queries, keys, values, first + tl.arange(0, 64) <= rows + U - T, top, total, sums)
    result = (sums / total[:, None]).to(queries.dtype)
    if IS_DESCRIBED:
        o.store([batch, first_row, head, 0], result.reshape(1, 64, 1, 64))
    else:
        tl.store(o + ((batch * T + rows) * HEADS + head) * 64 + tl.arange(0, 64), result, rows < T)


@pytest.mark.parametrize(("arch", "dtype"), [(80, np.float16), (90, ml_dtypes.bfloat16)])
def test_causal_attention(arch, dtype):
    generator, is_described = np.random.default_rng(0), arch == 90
    q, k, v = (generator.standard_normal((BATCH, n, HEADS, WIDTH)).astype(dtype) for n in (QUERIES, KEYS, KEYS))
    o = np.zeros_like(q)
    arguments = [Described(each, (1, 64, 1, WIDTH)) if is_described else each for each in (q, k, v, o)]
    ptx = run(
        causal, (2, HEADS, BATCH), arguments, arch=arch, T=QUERIES, U=KEYS, HEADS=HEADS, IS_DESCRIBED=is_described
    )

    q, k, v = (each.astype(np.float64) for each in (q, k, v))
    powers = np.tril(np.exp2(np.einsum("bthe,buhe->bhtu", q, k) / 4), KEYS - QUERIES)
    expected, scale = (np.einsum("bhtu,buhe->bthe", powers / powers.sum(3, keepdims=True), x) for x in (v, abs(v)))
    # Each probability is rounded once, and so is the result.
    assert (abs(o.astype(np.float64) - expected) <= float(ml_dtypes.finfo(dtype).eps) * scale).all()
    assert "ex2.approx" in ptx
    if is_described:
        assert re.search(r"wgmma.mma_async.*\}, \{.*\}, %rd\d+, %p\d+, 1, 1, 1;", ptx)  # A in registers, B transposed.
        assert "cp.async.bulk.tensor.4d.shared" in ptx and "cp.async.bulk.tensor.4d.global" in ptx
    else:
        assert "mma.sync" in ptx
