import numpy as np
import pytest

from kernwright.planner.explanation import notes
from support import Built, kernels, plan_one, small_integers

BUILT = Built(
    kernels("""
    fused:
      inputs: {a: "f16[24, 40]", b: "f16[16, 40]", c: "f16[24, 16]"}
      outputs: {before: "f16[24, 16]", after: "f32[24, 16]"}
      compute: |
        t[i, j] = sum(a[i, k] * b[j, k])
        before[i, j] = t[i, j] / 3
        after[k, j] = before[k, j] + c[k, j] + t[k, j]
    chain:
      sizes: {M: {typical: 24}}
      inputs: {x: "f16[M, 40]", v: "f16[16, 40]", w: "f16[8, 16]"}
      outputs: {y: "f32[M, 8]"}
      compute: |
        h[m, n] = f16(relu(sum(x[m, k] * v[n, k])))
        y[m, k] = sum(h[m, n] * w[k, n])
    gated:
      inputs: {x: "f16[24, 40]", w: "f16[32, 40]"}
      outputs: {y: "f32[24, 16]"}
      ranges: {n: 16}
      compute: y[m, n] = sum(x[m, k] * w[n, k]) * sum(x[m, k] * w[n + 16, k])
    exchange:
      inputs: {a: "f32[50]", b: "f32[50]"}
      outputs: {a: "f32[50]", b: "f32[50]"}
      compute: |
        t[i] = a[i]
        a[i] = b[i]
        b[i] = t[i]
    rotate:
      inputs: {x: {type: "f32[5000]", outside: wrap}}
      outputs: {x: "f32[5000]"}
      compute: |
        x[i] = x[i + 1] * 2
        x[i] = x[i + 1] + 1
    late_reader:
      inputs: {x: "f32[6, 7]"}
      outputs: {x: "f32[6, 7]", first: "f32[7]"}
      compute: |
        first[j] = x[0, j]
        x[i, j] = x[i, j] + 1
    normed_product:
      inputs: {x: "f16[24, 64]", w: "f16[16, 64]"}
      outputs: {y: "f32[24]"}
      compute: |
        h[m, k] = f16(x[m, k] - max(x[m, j]))
        y[m] = min(sum(x[m, k]) + 1, 99) + max(h[m, k] * w[0, k])
        z[m, n] = sum(h[m, k] * w[n, k]) + y[m]
        y[m] = max(z[m, n])
    both_ways:
      inputs: {x: "f32[40, 40]"}
      outputs: {x: "f32[40, 40]"}
      compute: x[i, j] = x[i, j] - sum(x[i, k]) * max(x[k, j]) + sum(x[p, q])
    centred:
      inputs: {x: "f32[24, 64]"}
      outputs: {y: "f32[24, 64]"}
      compute: |
        c[m, n] = x[m, n] - min(x[m, j])
        y[m, n] = c[m, n] * sum(c[m, j] * c[m, j])
    patches:
      inputs: {image: "u8[5, 32, 32, 3]", w: "f16[16, 3, 8, 8]"}
      outputs: {y: "f32[5, 4, 4, 16]"}
      compute: |
        pixel[b, i, j, c] = f16(image[b, i, j, c] - 2)
        y[b, m, n, d] = sum(pixel[b, 8 * m + p, 8 * n + q, c] * w[d, c, p, q])
    shrinking:
      sizes: {N: {typical: 30}, C: {typical: 4}}
      inputs: {x: "f32[N - C]"}
      outputs: {x: "f32[N - C]"}
      compute: x[i] = x[N - C - 1 - i]
    """)
)
NAMES = [plan.kernel.name for plan in BUILT.module.plans]


def test_temporaries_vanish_and_an_output_is_read_back_rounded():
    a, b, c = small_integers(24, 40), small_integers(16, 40), small_integers(24, 16)
    outputs, rounded = BUILT.run("fused", a=a, b=b, c=c), (a @ b.T / 3).astype(np.float16)
    assert (len(BUILT.plan("fused").steps), BUILT.plan("fused").buffers) == (1, ())
    np.testing.assert_array_equal(outputs["before"], rounded)
    np.testing.assert_array_equal(outputs["after"], rounded + c + a @ b.T)


def test_a_chain_of_products_goes_through_the_workspace_and_says_so():
    x, v, w = small_integers(19, 40), small_integers(16, 40), small_integers(8, 16)
    np.testing.assert_array_equal(BUILT.run("chain", x=x, v=v, w=w), np.maximum(x @ v.T, 0) @ w.T)
    assert any("in chain, h (f16[M, 16]) goes through the workspace" in note for note in notes(BUILT.module))


def test_two_products_in_one_statement():
    x, w = small_integers(24, 40), small_integers(32, 40)
    np.testing.assert_array_equal(BUILT.run("gated", x=x, w=w), (x @ w[:16].T) * (x @ w[16:].T))


def test_an_exchange_in_place_is_one_step():
    a, b = np.arange(50.0), -np.arange(50.0)
    outputs = BUILT.run("exchange", a=a, b=b)
    assert (outputs["a"].tolist(), outputs["b"].tolist()) == (b.tolist(), a.tolist())
    assert len(BUILT.plan("exchange").steps) == 1


def test_each_statement_reads_all_old_values_before_it_writes():
    x = np.arange(5000.0)
    np.testing.assert_array_equal(BUILT.run("rotate", x=x), np.roll(x, -2) * 2 + 1)


def test_a_tensor_is_overwritten_only_after_its_other_readers():
    x = small_integers(6, 7)
    outputs = BUILT.run("late_reader", x=x)
    np.testing.assert_array_equal(outputs["first"], x[0])
    np.testing.assert_array_equal(outputs["x"], x + 1)
    assert BUILT.plan("late_reader").buffers == ()


def test_reductions_around_a_product():
    x, w = small_integers(24, 64), small_integers(16, 64)
    h = x - x.max(1, keepdims=True)
    expected = (h @ w.T).max(1) + np.minimum(x.sum(1) + 1, 99) + (h * w[0]).max(1)
    np.testing.assert_array_equal(BUILT.run("normed_product", x=x, w=w), expected)


def test_reductions_along_different_axes_are_steps_of_their_own():
    x = small_integers(40, 40)
    np.testing.assert_array_equal(BUILT.run("both_ways", x=x), x - x.sum(1)[:, None] * x.max(0) + x.sum())
    assert len(BUILT.plan("both_ways").steps) == 3


def test_a_temporary_may_hold_one_reduction_and_be_a_term_of_the_next():
    x = small_integers(24, 64)
    c = x - x.min(1, keepdims=True)
    np.testing.assert_array_equal(BUILT.run("centred", x=x), c * (c * c).sum(1, keepdims=True))
    assert BUILT.plan("centred").buffers == ()


def test_an_operand_that_is_cut_into_patches_is_made_in_the_order_of_the_weights():
    image, w = small_integers(5, 32, 32, 3) + 3, small_integers(16, 3, 8, 8)
    expected = np.einsum("bmpnqc,dcpq->bmnd", image.reshape(5, 4, 8, 4, 8, 3) - 2, w)
    np.testing.assert_array_equal(BUILT.run("patches", image=image, w=w), expected)
    assert [buffer.tensor.shape_at({}) for buffer, _ in BUILT.plan("patches").buffers] == [(5, 4, 4, 3, 8, 8)]


def test_the_workspace_never_falls_as_a_size_grows():
    kernel = BUILT.plan("shrinking").kernel
    needs = [BUILT.library.workspace_bytes(kernel, {"N": 30, "C": c}) for c in range(30)]
    assert needs == sorted(needs) and needs[0] >= 30 * 4


@pytest.mark.parametrize("name", NAMES)
def test_check_passes(name):
    BUILT.assert_passes(name)


def test_compiles_cleanly():
    BUILT.assert_compiles_cleanly()


def test_a_shared_log_sum_exp_takes_its_maximum_into_its_own_launch():
    plan = plan_one("""
        inputs: {x: "bf16[512, 2048]"}
        outputs: {loss: "f32[]", p: "bf16[512, 2048]"}
        compute: |
          top[t] = max(x[t, v])
          lse[t] = top[t] + log(sum(exp(x[t, v] - top[t])))
          each[t] = lse[t] - mean(x[t, v])
          loss = sum(each[t])
          p[t, v] = exp(x[t, v] - lse[t]) / loss
    """)
    assert "top" not in [buffer.tensor.name for buffer, _ in plan.buffers]
