"""Constants and offsets on the left, and declared temporaries."""

import numpy as np
import pytest

from kernwright.devices.base import LaunchError
from support import Built, kernels, plan_one, small_integers

SPEC = Built(
    kernels("""
    join:
      sizes: {P: {typical: 70}}
      inputs: {a: "f16[P, 24]", b: "f16[P, 40]"}
      outputs: {y: "f16[P, 64]"}
      compute: |
        y[p, 0 + i] = a[p, i]
        y[p, 24 + j] = b[p, j]
    append:
      sizes: {P: {typical: 5}, T: {typical: 3}}
      inputs: {k: "f32[T, 8]", q: "f32[8]", cache: "f32[32, 8]"}
      outputs: {cache: "f32[32, 8]", score: "f32[P + T]"}
      ranges: {u: P + T}
      compute: |
        cache[P + t, e] = k[t, e]
        score[u] = sum(cache[u, e] * q[e])
    border:
      inputs: {x: "i32[6, 8]"}
      outputs: {y: "i32[8, 12]", z: "i32[4, 6]"}
      compute: |
        y[r, c] = -1
        y[1 + i, 2 + j] = x[i, j]
        z[2, i] = sum(y[1 + i, c])
    blur:
      sizes: {H: {typical: 20}}
      inputs: {x: {type: "f32[H, 64]", outside: clamp}}
      outputs: {y: "f32[H, 64]"}
      temporaries: {rows: {type: "f16[H, 64]", outside: 1}}
      compute: |
        rows[h, w] = (x[h, w - 1] + x[h, w + 1]) / 3
        y[h, w] = rows[h - 1, w] + rows[h + 1, w]
    fields:
      sizes: {N: {typical: 37}}
      inputs: {x: "f16[N, 3]"}
      outputs: {y: "f16[N, 3]"}
      compute: y[i, 0] = x[i, 2]; y[i, 1] = x[i, 0] + x[i, 1]; y[i, 2] = 1
    looked_up:
      inputs: {x: "f32[4]", at: "i32[5]"}
      outputs: {y: "f32[5]"}
      temporaries: {t: {type: "f32[8]", outside: clamp}}
      compute: t[0 + i] = x[i]; t[4 + i] = 2 * x[i]; y[k] = t[at[k]]
    lower:
      inputs: {a: "f32[40, 40]", x: "f32[40]"}
      outputs: {y: "f32[40]"}
      compute: |
        for i in range(40):
            s = 0
            for j in range(i):
                s += a[i, j] * x[j] / 2
            y[i] = s
    """)
)


def launches(plan):
    return plan.launches(plan.kernel.typical_sizes[-1])


@pytest.mark.parametrize("name", ["join", "append", "border", "blur", "fields"])
def test_passes_check(name):
    SPEC.assert_passes(name)


def test_parts_of_one_tensor_are_one_launch_of_whole_vectors():
    a, b = small_integers(5, 24), small_integers(5, 40)
    assert np.array_equal(SPEC.run("join", a=a, b=b), np.hstack([a, b]))
    ((_, variant),) = launches(SPEC.plan("join"))
    assert [access.width for access in variant.epilogue.accesses] == [8, 8, 8]


def test_a_later_statement_reads_the_part_and_the_rest_without_a_copy():
    k, q, cache = small_integers(2, 8), small_integers(8), small_integers(32, 8)
    got = SPEC.run("append", {"P": 4}, k=k, q=q, cache=cache)
    cache[4:6] = k
    assert np.array_equal(got["cache"], cache)
    assert np.array_equal(got["score"], cache[:6] @ q)
    assert SPEC.plan("append").buffers == ()


def test_a_launch_is_refused_where_an_offset_leaves_the_tensor():
    given = {"k": np.ones((2, 8)), "q": np.ones(8), "cache": np.zeros((32, 8))}
    assert SPEC.run("append", {"P": 30}, **given)["cache"][:, 0].tolist() == [0] * 30 + [1, 1]
    pointers = {name: 2**20 * number for number, name in enumerate([*given, "score"], 1)}
    with pytest.raises(LaunchError, match="writes outside cache"):
        SPEC.library.run(SPEC.plan("append").kernel, pointers | {"P": 31, "T": 2}, 0)


def test_a_declared_temporary_is_no_argument():
    assert [each.name for each in SPEC.plan("blur").kernel.arguments] == ["x", "y"]


def test_a_later_part_overwrites_and_run_gives_zero_where_nothing_is_written():
    x = small_integers(6, 8)
    got, z = SPEC.run("border", x=x), np.zeros((4, 6))
    z[2] = x.sum(1) - 4
    assert np.array_equal(got["y"], np.pad(x, [(1, 1), (2, 2)], constant_values=-1))
    assert np.array_equal(got["z"], z)


def test_a_declared_temporary_rounds_and_has_edges_without_reaching_memory():
    x = small_integers(5, 64).astype(np.float32)
    wide = np.pad(x, [(0, 0), (1, 1)], "edge")
    rows = np.pad(((wide[:, :-2] + wide[:, 2:]) / 3).astype(np.float16), [(1, 1), (0, 0)], constant_values=1)
    assert np.array_equal(SPEC.run("blur", x=x), rows[:-2].astype(np.float32) + rows[2:])
    assert (len(launches(SPEC.plan("blur"))), SPEC.plan("blur").buffers) == (1, ())


def test_no_input_may_lie_under_a_partly_written_output():
    plan = plan_one("""
        inputs: {x: "f32[8]"}
        outputs: {y: "f32[8]"}
        compute: |
          y[0] = sum(i * 1.0)
          y[0 + j] = x[j]
        ranges: {i: 100, j: 4}
    """)
    assert plan.may_alias == ()


def test_fields_are_interleaved_in_registers():
    x = small_integers(37, 3)
    assert np.array_equal(SPEC.run("fields", x=x), np.stack([x[:, 2], x[:, 0] + x[:, 1], np.ones(37)], 1))
    ((_, variant),) = launches(SPEC.plan("fields"))
    assert [each.access.width for each in variant.loaded + variant.stored] == [8, 8]


def test_each_iteration_has_its_own_scalar():
    a, x = small_integers(40, 40), small_integers(40)
    assert np.array_equal(SPEC.run("lower", a=a, x=x), np.tril(a, -1) @ x / 2)
    ((_, variant),) = launches(SPEC.plan("lower"))
    assert (variant.threads > 1, SPEC.plan("lower").buffers) == (True, ())


def test_a_gather_from_parts_has_the_edges_of_their_tensor():
    x, at = small_integers(4), [-7, 0, 5, 7, 8]
    assert np.array_equal(SPEC.run("looked_up", x=x, at=at), np.hstack([x, 2 * x])[np.clip(at, 0, 7)])
