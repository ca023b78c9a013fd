"""What loops mean, and what their pins may and may not change."""

import re

import numpy as np
import pytest

from kernwright.checking.cases import Case
from kernwright.checking.checker import plan_jobs, run_jobs
from kernwright.checking.reports import verdict
from kernwright.checking.trial import Trial, check_before_timing
from kernwright.devices.base import LaunchError
from kernwright.measuring.profile import profile
from support import Built, Saboteur, kernels, small_integers

TRIANGLE = """
      sizes: {N: {typical: 1200}, K: {typical: 1000}}
      inputs: {alpha: f64, a: "f64[N, K]", c: "f64[N, N]"}
      outputs: {c: "f64[N, N]"}
      compute: |
        for i in range(N):
            for j in range(i + 1):
                c[i, j] *= 3
                for k in range(K):
                    c[i, j] += alpha * a[i, k] * a[j, k]
"""
SHORTEST = """
      sizes: {N: {typical: 2000, multiple_of: 4}}
      inputs: {d: "f32[N, N]"}
      outputs: {e: "f32[N, N]"}
      compute: e[i, j] = min(d[i, k] + d[k, j])
"""
TILED = "tile: {i: 32, j: 32, k: 8}, register_tile: {i: 2, j: 2}, stages: 3"
UNTILED = "schedule: {tile: {i: 1, j: 256, k: 1}, register_tile: {i: 1, j: 1}}"

BUILT = Built(
    "arch: [sm_80]\n"
    + kernels(f"""
    triangle:
      each: {{S: [true, false]}}{TRIANGLE}
      schedule: {{{TILED}, separate: S}}
    triangle_untiled:{TRIANGLE}
      {UNTILED}
    shortest:{SHORTEST}
    shortest_untiled:{SHORTEST}
      {UNTILED}
    """
    """
    rounded_once:
      inputs: {x: "f16[40, 40]", y: "f16[40]", z: "f16[40]"}
      outputs: {y: "f16[40]", z: "f16[40]"}
      compute: |
        for i in range(40):
            for j in range(i):
                y[i] += x[i, j]
                z[i] = z[i] + x[i, j]
    strict_upper:
      inputs: {x: {type: "i16[9]", outside: -7}, w: {type: "i16[9]", outside: wrap}}
      outputs: {y: "i16[9, 9]"}
      compute: |
        for i in range(8, -1, -2):
            for j in range(i + 1, 9):
                y[i, j] = x[i + j] * w[i - j] + i
    among_statements:
      sizes: {T: {typical: 3}, N: {typical: 21, min: 1, max: 30}}
      inputs: {u: {type: "f32[N]", outside: clamp}, a: "f32[N, N]"}
      outputs: {u: {type: "f32[N]", outside: clamp}, y: "f32[N]", total: "f32[T]"}
      compute: |
        w[i] = 2 * u[i]
        for t in range(T):
            v[i] = u[i - 1] - u[i + 1] + w[i]
            u[i] = v[i] + t
            total[t] = sum(u[j])
        y[0] = 1
        for n in range(1, N):
            y[n] = max(a[n, k] * w[k]) - y[n - 1]
    shifted:
      sizes: {N: {typical: 64}, S: {typical: 3}}
      inputs: {x: "f32[64]"}
      outputs: {y: "f32[N, N]"}
      compute: |
        for i in range(N):
            for j in range(i - S):
                y[i, j] = x[i - j]
    overlap_add:
      sizes: {F: {typical: 4000}}
      inputs: {x: "f16[F, 40]", y: "f16[8 * F + 32]"}
      outputs: {y: "f16[8 * F + 32]"}
      compute: |
        for f in reversed(range(F)):
            for n in range(40):
                y[8 * f + n] = y[8 * f + n] / 2 + x[f, n]
    state_scan:
      sizes: {T: {typical: 2048}, D: {typical: 8192}}
      inputs: {u: "f32[T, D]", h: "f32[D, 4]"}
      outputs: {y: "f32[T, D]", h: "f32[D, 4]"}
      compute: |
        for t in range(T):
            for d in range(D):
                y[t, d] = 0
                for s in range(4):
                    h[d, s] = s * u[t, d] - h[d, s]
                    y[t, d] += h[d, s]
    back_substitution:
      sizes: {N: {typical: 2000}}
      inputs: {u: "f32[N, N]", x: "f32[N]"}
      outputs: {x: "f32[N]"}
      compute: |
        for i in reversed(range(N)):
            for j in range(i + 1, N):
                x[i] -= u[i, j] * x[j]
            x[i] /= 2
    forced:
      inputs: {x: "bf16[37, 50]"}
      outputs: {y: "bf16[37, 50]", top: "f32[37]"}
      kind: loops
      compute: |
        top[m] = max(x[m, j])
        y[m, n] = x[m, n] - top[m]
    """)
)  # fmt: skip


@pytest.mark.parametrize(("n", "k"), [(100, 42), (64, 16), (33, 7), (5, 0)])
def test_full_tiles_apart_give_the_same_bits(n, k):
    a, c = (np.random.default_rng(0).standard_normal(shape) for shape in ((n, k), (n, n)))
    apart, together = (BUILT.run(f"triangle_{each}", alpha=0.7, a=a, c=c) for each in ("true", "false"))
    np.testing.assert_array_equal(apart, together)
    np.testing.assert_allclose(apart, np.where(np.tri(n), 3 * c + 0.7 * a @ a.T, c), atol=1e-12)


def braces_after(text, start):
    """What lies between the next brace and its partner."""
    depth, first = 0, text.index("{", start)
    for at in range(first, len(text)):
        depth += {"{": 1, "}": -1}.get(text[at], 0)
        if not depth:
            return text[first : at + 1]
    raise AssertionError


def test_full_tiles_have_no_guards():
    source = BUILT.device.source(BUILT.module)
    apart, together = (source.split(f"namespace triangle_{each}_impl")[1] for each in ("true", "false"))
    full_tile = braces_after(apart, apart.rindex("if (", 0, apart.index("// A full tile")))
    full_iteration = braces_after(full_tile, full_tile.rindex("if (", 0, full_tile.index("// A full iteration")))
    assert "S2:" in full_iteration and "if (" not in full_iteration and "lesser" not in full_iteration
    assert not any(re.search(r"\b[ij]\b|args\.N", test) for test in re.findall(r"if \(.*|return .* < .*", full_tile))
    assert "A full" not in together and "j <= i" in together


def test_a_semiring_product_is_register_tiled():
    (variant,) = BUILT.plan("shortest").steps[0].variants
    assert variant.pins["register_tile"] == {"i": 8, "j": 8} and len(variant.staged) == 2
    d = small_integers(132, 132)
    d[3, 5], d[7] = np.nan, np.inf
    np.testing.assert_array_equal(BUILT.run("shortest", d=d), (d[:, :, None] + d).min(1))


@pytest.mark.parametrize(
    ("name", "sizes", "gain"), [("shortest", {"N": 256}, 100), ("triangle", {"N": 256, "K": 64}, 15)]
)
def test_tiles_cut_global_loads(name, sizes, gain):
    def loaded_for_each_stored(kernel):
        (found,) = profile(BUILT.plan(kernel), sizes, BUILT.device.target, BUILT.compiled)
        assert found.counters.wavefront_ratio == 1
        return found.counters.loads.bytes / found.counters.stores.bytes

    tiled = "triangle_true" if name == "triangle" else name
    assert loaded_for_each_stored(f"{name}_untiled") > gain * loaded_for_each_stored(tiled)


def test_only_a_reduction_is_rounded_once():
    got = BUILT.run("rounded_once", x=np.ones((40, 40)), y=np.full(40, 2048), z=np.full(40, 2048))
    np.testing.assert_array_equal(got["y"], (2048.0 + np.arange(40)).astype(np.float16))
    np.testing.assert_array_equal(got["z"], 2048)


def test_a_scatter_is_one_launch_that_keeps_the_order_of_its_writes():
    assert len(BUILT.plan("overlap_add").launches({"F": 4000})) == 1
    x, y = small_integers(50, 40).astype(np.float16), small_integers(432).astype(np.float16)
    got = BUILT.run("overlap_add", x=x, y=y)
    for f in reversed(range(50)):
        y[8 * f : 8 * f + 40] = y[8 * f : 8 * f + 40] / 2 + x[f]
    np.testing.assert_array_equal(got, y)


def test_a_short_state_stays_in_registers():
    assert "float h_held[4]" in BUILT.device.source(BUILT.module)
    u, h = small_integers(21, 70), small_integers(70, 4)
    got = BUILT.run("state_scan", u=u, h=h)
    for t in range(21):
        h = np.outer(u[t], range(4)) - h
        np.testing.assert_array_equal(got["y"][t], h.sum(1))
    np.testing.assert_array_equal(got["h"], h)


def test_a_back_substitution_is_parallel():
    assert max(variant.threads for _, variant in BUILT.plan("back_substitution").all_launches) > 1
    u, x = small_integers(9, 9) / 4, small_integers(9)
    expected = np.linalg.solve(np.triu(u, 1) + 2 * np.eye(9), x)
    np.testing.assert_allclose(BUILT.run("back_substitution", u=u, x=x), expected, rtol=1e-5, atol=1e-5)


def test_steps_and_reads_past_an_edge():
    x, w, expected = np.arange(1, 10), np.arange(11, 20), np.zeros((9, 9))
    for i in range(8, -1, -2):
        for j in range(i + 1, 9):
            expected[i, j] = (x[i + j] if i + j < 9 else -7) * w[i - j] + i
    np.testing.assert_array_equal(BUILT.run("strict_upper", x=x, w=w), expected)


def test_index_notation_among_loops():
    u, a = small_integers(21), small_integers(21, 21)
    got, w, totals, y = BUILT.run("among_statements", {"T": 4}, u=u, a=a), 2 * u, [], [1]
    for t in range(4):
        u = np.pad(u, 1, "edge")[:-2] - np.pad(u, 1, "edge")[2:] + w + t
        totals.append(u.sum())
    for row in a[1:]:
        y.append((row * w).max() - y[-1])
    for name, expected in {"u": u, "total": totals, "y": y}.items():
        np.testing.assert_array_equal(got[name], expected)


def test_the_launcher_refuses_just_the_sizes_at_which_an_access_leaves_its_tensor():
    kernel = BUILT.plan("shifted").kernel
    BUILT.run("shifted", {"N": 70, "S": 69}, x=np.ones(64))
    with pytest.raises(LaunchError, match=r"x\[i - j\] reads outside x"):
        BUILT.library.run(kernel, {"x": 256, "y": 2**30, "N": 70, "S": 68}, 0)


@pytest.mark.parametrize("name", ["triangle_true", "rounded_once", "strict_upper", "among_statements", "forced"])
def test_check_passes(name):
    BUILT.assert_passes(name)


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("strict_upper", "y_data[", "y_data[1 + "),
        ("rounded_once", "float y_sum", "__half y_sum"),
        ("rounded_once", "__half z_held = {};", "__half z_held = {}; if (i == 39) return;"),
    ],
)
def test_check_finds_a_seeded_fault(name, right, wrong):
    module = type(BUILT.module)(BUILT.module.spec, (BUILT.plan(name),))
    device = Saboteur("sm_80", (right, wrong), lambda text: text.replace("add(y_sum, ", "add(float(y_sum), "))
    assert verdict(list(run_jobs(plan_jobs(module, device, module.plans, {}), workers=1))) == "failed"


def test_sizes_too_long_for_the_reference_are_skipped_or_named_as_reduced():
    plan, case = BUILT.plan("triangle_true"), Case({"N": 1200, "K": 1000}, "timed", thorough=True)
    assert Trial(plan, case, BUILT.device, BUILT.library).run().status == "skipped"
    result = check_before_timing(plan, case.sizes, BUILT.device, BUILT.library)
    assert result.status == "passed" and result.elements and "reduced" in result.case


def test_compiles_cleanly():
    BUILT.assert_compiles_cleanly()


def test_a_long_solve_for_many_right_hand_sides_gives_each_row_to_all_later_ones_at_once():
    built = Built(
        kernels("""
    solve:
      arch: [sm_80]
      sizes: {N: {typical: 2000}, M: {typical: 1000}}
      inputs: {low: "f32[N, N]", x: "f32[N, M]"}
      outputs: {x: "f32[N, M]"}
      compute: |
        for i in range(N):
            for j in range(M):
                for k in range(i):
                    x[i, j] -= low[i, k] * x[k, j]
    """)
    )
    ((_, variant),) = built.plan("solve").all_launches
    assert variant.tiling.blocks.evaluate({"N": 2000, "M": 1000, "k": 0}) > 500
    low, x = small_integers(9, 9) / 4, small_integers(9, 37)
    expected = np.linalg.solve(np.tril(low, -1) + np.eye(9), x)
    np.testing.assert_allclose(built.run("solve", low=low, x=x), expected, rtol=1e-5, atol=1e-5)
