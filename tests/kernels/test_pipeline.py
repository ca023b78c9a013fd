import numpy as np
import pytest

from support import Built, kernels, plan_one, small_integers

BUILT = Built(
    kernels("""
    ring:
      each: {D: [1, 2, 3, 4, 5, 6, 7, 8, 9]}
      sizes: {N: {typical: 100000}}
      inputs: {a: "f32[N]", b: "f32[N]", c: "f32[N]"}
      outputs: {y: "f32[N]"}
      compute: y[i] = a[i] * b[i] + c[i]
      schedule: {stages: D, threads: 32, tile: {i: 128}}
    mixed:
      each: {D: [1, 3], U: [true, false]}
      sizes: {M: {typical: 64}, N: {typical: 64}}
      inputs: {a: "f32[M, N]", b: "u8[M, N]", row: "f16[M]", column: "bf16[N]", one: "f32[]"}
      outputs: {y: "f16[M, N]"}
      compute: y[m, n] = a[m, n] + b[m, n] * row[m] - column[n] * one
      schedule: {stages: D, unroll: U}
    narrow:
      sizes: {N: {typical: 100000}}
      inputs: {a: {type: "u8[N]", strides: [3]}, b: "f32[N]"}
      outputs: {y: "f32[N]"}
      compute: y[i] = a[i] + b[i]
      schedule: {stages: 2, threads: 32, tile: {i: 128}}
    bias:
      sizes: {M: {typical: 16384}, N: {typical: 4096, multiple_of: 4}}
      inputs: {x: "f32[M, N]", bias: "f32[N]"}
      outputs: {y: "f32[M, N]"}
      compute: y[m, n] = x[m, n] + bias[n]
    scale:
      sizes: {M: {typical: 16384}, N: {typical: 4096, multiple_of: 4}}
      inputs: {x: "f32[M, N]", scale: "f32[M]"}
      outputs: {y: "f32[M, N]"}
      compute: y[m, n] = x[m, n] * scale[m]
    vectors:
      each: {U: [true, false]}
      sizes: {r0: {typical: 1}, c0: {typical: 2}}
      inputs: {a: {type: "f32[3, 4]", outside: -42}}
      outputs: {straight: "f32[4, 9]", turned: "f32[9, 4]"}
      compute: |
        straight[i, j] = a[r0 + i, c0 + j]
        turned[j, i] = a[r0 + i, c0 + j]
      schedule: {unroll: U}
    neighbours:
      each: {E: [clamp, wrap, 7]}
      sizes: {H: {typical: 32}, W: {typical: 32}}
      inputs: {u: {type: "f32[H, W]", outside: E}}
      outputs: {v: "f32[H, W]"}
      compute: v[i, j] = u[i - 2, j] + 10 * u[i, j + 1]
    window:
      sizes: {R: {typical: 3}, C: {typical: 4}, r0: {typical: 1}, c0: {typical: 2}}
      inputs: {a: {type: "f32[R, C]", outside: -42}}
      outputs: {v: "f32[2, 3, 4]"}
      compute: v[b, j, i] = a[r0 + i, c0 + j]
    """)
)


@pytest.mark.parametrize("stages", range(1, 10))
def test_every_iteration_count_at_each_depth(stages):
    for count in (128 * iterations + rest for iterations in (*range(stages + 3), 70) for rest in (0, 37)):
        a, b, c = (small_integers(count, seed=seed) for seed in range(3))
        np.testing.assert_array_equal(BUILT.run(f"ring_{stages}", a=a, b=b, c=c), a * b + c)


@pytest.mark.parametrize("name", ["mixed_1_true", "mixed_1_false", "mixed_3_true", "mixed_3_false"])
@pytest.mark.parametrize(("m", "n"), [(300, 72), (301, 67), (5, 1)])
def test_mixed_widths_and_broadcasts(name, m, n):
    a, b, row, column = small_integers(m, n), abs(small_integers(m, n, seed=1)), small_integers(m), small_integers(n)
    got = BUILT.run(name, a=a, b=b, row=row, column=column, one=2)
    np.testing.assert_array_equal(got, a + b * row[:, None] - column * 2)


@pytest.mark.parametrize(("edge", "mode"), [("clamp", "edge"), ("wrap", "wrap"), (7, "constant")])
@pytest.mark.parametrize("shape", [(9, 12), (1, 5)])
def test_reads_past_an_edge(edge, mode, shape):
    u = small_integers(*shape)
    padded = np.pad(u, 2, mode, **({"constant_values": 7} if edge == 7 else {}))
    np.testing.assert_array_equal(BUILT.run(f"neighbours_{edge}", u=u), padded[:-4, 2:-2] + 10 * padded[2:-2, 3:-1])


def test_a_window_is_padded_permuted_and_broadcast():
    a, p = 10 * np.arange(3)[:, None] + np.arange(4), -42
    got = BUILT.run("window", {"r0": 1, "c0": 2}, a=a)
    assert got.tolist() == [[[12, 22, p, p], [13, 23, p, p], [p, p, p, p]]] * 2
    assert (BUILT.run("window", {"r0": 0, "c0": 0}, a=np.zeros((0, 4))) == p).all()


@pytest.mark.parametrize("name", ["vectors_true", "vectors_false"])
def test_a_tile_that_hangs_over_two_edges(name):
    a, expected = 10 * np.arange(3)[:, None] + np.arange(4), np.full((4, 9), -42)
    assert all((each == -42).all() for each in BUILT.run(name, {"r0": 3, "c0": 2}, a=a).values())
    expected[:2, :2] = [[12, 13], [22, 23]]
    got = BUILT.run(name, {"r0": 1, "c0": 2}, a=a)
    assert (got["straight"].tolist(), got["turned"].tolist()) == (expected.tolist(), expected.T.tolist())


def test_what_cp_async_cannot_move_is_double_buffered_in_registers():
    (variant,) = BUILT.plan("narrow").steps[0].variants
    assert [access.name for access in variant.doubled] == ["a", "b"] and variant.shared_bytes == 0
    for count in (128 * iterations + rest for iterations in (0, 1, 2, 3, 4, 20) for rest in (0, 37)):
        a, b = abs(small_integers(count)), small_integers(count, seed=1)
        np.testing.assert_array_equal(BUILT.run("narrow", a=a, b=b), a + b)


@pytest.mark.parametrize(("m", "n"), [(1, 4), (50, 1028), (7, 9000)])
def test_a_thread_moves_the_way_that_a_broadcast_does_not(m, n):
    x, bias, scale = small_integers(m, n), small_integers(n), small_integers(m)
    np.testing.assert_array_equal(BUILT.run("bias", x=x, bias=bias), x + bias)
    np.testing.assert_array_equal(BUILT.run("scale", x=x, scale=scale), x * scale[:, None])
    assert [BUILT.plan(name).steps[0].variants[0].moves_down for name in ("bias", "scale")] == [True, False]


def test_a_barrier_is_used_only_where_threads_share_a_stage():
    assert not BUILT.plan("ring_3").steps[0].variants[0].shares_stages
    assert BUILT.plan("mixed_3_true").steps[0].variants[0].shares_stages


@pytest.mark.parametrize("name", ["ring_1", "ring_4", "mixed_1_true", "mixed_3_false", "neighbours_7", "window"])
def test_check_passes(name):
    BUILT.assert_passes(name)


def test_compiles_cleanly():
    BUILT.assert_compiles_cleanly()


@pytest.mark.parametrize("compute", ["y[m, n] = x[m, n] * row[m]", "y[row[m], n] = x[m, n]"])
def test_a_line_s_scalar_is_loaded_once_for_several_vectors(compute):
    """Lines of this length would leave too many of 128 threads side by side idle."""
    plan = plan_one(f"""
        inputs: {{x: "f32[697, 6304]", row: "i32[697]"}}
        outputs: {{y: "f32[697, 6304]"}}
        compute: {compute}
    """)
    ((_, variant),) = plan.launches({})
    assert variant.label == "broadcast" and not variant.moves_down
