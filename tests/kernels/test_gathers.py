"""Subscripts that read data, on the right."""

import numpy as np
import pytest

import random_gathers
from kernwright.checking.reports import verdict
from kernwright.ir.requirements import first_breach
from kernwright.measuring.profile import profile
from kernwright.planner.demand import kernel_demand
from random_gathers import hostile, taken
from random_pipelines import spec_text
from support import Built, diagnostics, kernels, plan_one, small_integers

BUILT = Built(
    kernels("""
    embed:
      sizes: {T: {typical: 2048}}
      inputs: {ids: "i64[T]", table: {type: "bf16[600000, 4096]", outside: 0}}
      outputs: {y: "bf16[T, 4096]"}
      compute: y[t, d] = table[ids[t], d]
    sampled:
      inputs: {u: "f32[12]", x: {type: "f32[9]", outside: -1}, edge: {type: "f32[9]", outside: clamp}}
      outputs: {y: "f32[12]"}
      compute: y[i] = x[floor(u[i])] + 100 * edge[round(u[i])]
    rounded:
      inputs: {u: "f32[12]", x: {type: "f32[9]", outside: -1}}
      outputs: {y: "f32[12]"}
      compute: y[i] = x[ceil(u[i])] + 100 * x[trunc(u[i])]
    loss:
      sizes: {T: {typical: 4096}}
      inputs: {logits: {type: "bf16[T, 128256]", outside: 0}, label: "i64[T]"}
      outputs: {loss: "f32[T]"}
      compute: |
        top[t] = max(logits[t, v])
        loss[t] = log(sum(exp(logits[t, v] - top[t]))) + top[t] - logits[t, label[t]]
    curve:
      sizes: {N: {typical: 100000000}}
      inputs: {x: "u8[N]", table: "u8[256]"}
      outputs: {y: "u8[N]"}
      compute: y[i] = table[x[i]]
    shuffled:
      inputs: {x: {type: "f32[700]", outside: wrap}, p: {type: "i32[700]", outside: clamp}}
      outputs: {x: "f32[700]"}
      compute: x[i] = x[p[p[i]]]
    bilateral:
      inputs: {x: {type: "u8[21, 64]", outside: reflect}, w: "f32[256]"}
      outputs: {y: "f32[21, 64]"}
      ranges: {r: 3, s: 3}
      compute: y[i, j] = sum(w[abs(x[i + r - 1, j + s - 1] - x[i, j])])
    turned:
      inputs: {ids: "i32[72]", table: {type: "f16[50, 128]", outside: 0}}
      outputs: {y: "f16[128, 72]"}
      compute: y[d, t] = table[ids[t], d]
    projected:
      inputs:
        x: {type: "f16[50, 32]", outside: 0}
        w: f16[64, 32]
        ids: i32[70]
        cos: {type: "f32[20, 32]", outside: symmetric}
      outputs: {y: "f32[70, 64]"}
      compute: y[t, e] = sum(x[ids[t], d] * w[e, d]) * cos[ids[t], e % 32]
    followed:
      inputs: {back: {type: "i32[40, 6, 8]", outside: clamp}, last: "i32[40]"}
      outputs: {path: "i32[40, 6]"}
      compute: |
        for b in range(40):
          path[b, 5] = last[b]
          for t in reversed(range(5)):
            path[b, t] = back[b, t + 1, path[b, t + 1]]
    running:
      inputs: {x: {type: "i32[40]", outside: 0}}
      outputs: {y: "i32[40]"}
      compute: y[i] = cumsum(x[floor(i * 0.25)] * i, i)
    chased:
      inputs: {p: {type: "i32[50]", outside: wrap}}
      outputs: {p: "i32[50]"}
      compute: |
        for i in range(50):
          p[i] = p[p[i]] + 1
""")
)


def indices(*shape, extent):
    return hostile(np.random.default_rng(extent), "i4", shape, extent)


def counters(name):
    plan = BUILT.plan(name)
    (launch,) = profile(plan, plan.kernel.typical_sizes[0], plan.kernel.targets[0], BUILT.compiled)
    return launch.counters


def test_nothing_spills_or_is_warned_of():
    BUILT.assert_compiles_cleanly()


def test_nan_and_infinities_are_converted_as_by_a_store():
    u = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, 2.0**32, -0.25, 0.5, 1.5, 8.25, 8.75, 9], np.float32)
    x = np.arange(1, 10)
    floors, nearest = [1, -1, -1, -1, -1, -1, -1, 1, 2, 9, 9, -1], [1, 9, 1, 9, 1, 9, 1, 1, 3, 9, 9, 9]
    np.testing.assert_array_equal(BUILT.run("sampled", u=u, x=x, edge=x), floors + 100 * np.array(nearest))
    ceilings, truncated = [1, -1, -1, -1, -1, -1, 1, 2, 3, -1, -1, -1], [1, -1, -1, -1, -1, -1, 1, 1, 2, 9, 9, -1]
    np.testing.assert_array_equal(BUILT.run("rounded", u=u, x=x), ceilings + 100 * np.array(truncated))


def test_rows_past_2_to_the_31_elements_pass_the_check():
    assert verdict(BUILT.check("embed", T=3)) == "passed"


def test_a_row_takes_wide_loads_and_its_index_once_for_several():
    found = counters("embed")
    assert found.wide_bytes == 2 * found.stores.bytes
    assert found.loads.bytes <= 1.05 * found.stores.bytes


def test_a_cross_entropy_is_one_launch_that_reads_its_logits_once():
    found = counters("loss")
    assert found.loads.bytes <= 1.01 * 2 * 128256 * found.stores.bytes / 4


def test_a_small_table_is_looked_up_in_shared_memory():
    assert counters("curve").loads.bytes <= 1.05 * counters("curve").stores.bytes
    assert verdict(BUILT.check("curve", N=100000000)) == "passed"


def test_a_gathered_tensor_counts_as_what_is_read_of_it():
    assert kernel_demand(BUILT.plan("embed"), {"T": 5}).read_bytes == 5 * (8 + 2 * 4096)


def test_a_gather_in_place_reads_the_old_values():
    x, p = np.arange(700.0), indices(700, extent=700)
    np.testing.assert_array_equal(BUILT.run("shuffled", x=x, p=p), taken(x, [taken(p, [p], "clamp")], "wrap"))


def test_a_stencil_looks_its_taps_up():
    x, w = np.random.default_rng(0).integers(0, 256, (21, 64)), np.arange(256.0) ** 2 % 101
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1, "reflect"), (3, 3))
    assert BUILT.plan("bilateral").steps[0].variants[0].label == "stencil"
    np.testing.assert_array_equal(BUILT.run("bilateral", x=x, w=w), w[abs(windows - x[..., None, None])].sum((2, 3)))


def test_gathered_rows_are_transposed_in_patches():
    ids, table = indices(72, extent=50), small_integers(50, 128)
    assert BUILT.plan("turned").steps[0].variants[0].label == "patches"
    wanted = taken(table, [ids, np.arange(128)[:, None]], 0)
    np.testing.assert_array_equal(BUILT.run("turned", ids=ids, table=table), wanted)


def test_a_product_gathers_an_operand_and_in_its_epilogue():
    x, w, cos, ids = small_integers(50, 32), small_integers(64, 32), small_integers(20, 32), indices(70, extent=50)
    rows, scales = (
        taken(x, [ids[:, None], np.arange(32)], 0),
        taken(cos, [ids[:, None], np.arange(64) % 32], "symmetric"),
    )
    np.testing.assert_array_equal(BUILT.run("projected", x=x, w=w, ids=ids, cos=cos), rows @ w.T * scales)


def test_a_scan_gathers_its_terms():
    x, i = small_integers(40), np.arange(40)
    np.testing.assert_array_equal(BUILT.run("running", x=x), np.cumsum(x[i // 4] * i))


def test_loops_follow_what_they_have_written():
    back, path = indices(40, 6, 8, extent=8), np.tile(indices(40, 1, extent=9), 6)
    for t in reversed(range(5)):
        path[:, t] = back[np.arange(40), t + 1, path[:, t + 1].clip(0, 7)]
    np.testing.assert_array_equal(BUILT.run("followed", back=back, last=path[:, 5]), path)

    given = np.random.default_rng(0).integers(-60, 60, 50)
    p = given.copy()
    for i in range(50):
        p[i] = p[p[i] % 50] + 1
    np.testing.assert_array_equal(BUILT.run("chased", p=given), p)


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 120), marks=pytest.mark.long)], ids=["few", "many"])
def test_random_gathers_match_numpy(seeds):
    examples = {f"gather_{seed}": random_gathers.gather(seed) for seed in seeds}
    built = Built(spec_text(examples))
    for name, example in examples.items():
        for sizes, inputs, expected in example.launches:
            np.testing.assert_array_equal(built.run(name, sizes, **inputs), expected["y"], name)


TABLE = """
    sizes: {N: {typical: 300}}
    inputs: {ids: "i32[8]", b: "u8[8]", u: "f32[8]", step: i32, table: "f32[N]"}
    outputs: {y: "f32[8]"}
    compute: |
      k[i] = min(max(ids[i], 0), N - 1)
      y[i] = table[SUBSCRIPT]
"""


@pytest.mark.parametrize(
    "subscript", ["b[i]", "clamp(ids[i], 0, N - 1)", "ids[i] % N", "k[i]", "ids[i] & 255", "where(u[i] > 0, b[i], i)"]
)
def test_a_subscript_that_stays_inside_needs_no_outside_and_smaller_tables_are_refused(subscript):
    plan = plan_one(TABLE.replace("SUBSCRIPT", subscript))
    assert first_breach(plan.kernel, {"N": 256}) is None
    assert "may read outside table" in first_breach(plan.kernel, {"N": 0})[1]


@pytest.mark.parametrize("subscript", ["ids[i]", "b[i] + 45", "k[i] + 1", "floor(u[i])", "i * step", "abs(ids[i])"])
def test_any_other_needs_one_and_both_fixes_work(subscript):
    text = TABLE.replace("SUBSCRIPT", subscript)
    (found,) = diagnostics(plan_one, text)
    assert "may read outside table" in found.message
    declaration, clamp = found.fix.split("`")[1::2]
    plan_one(text.replace('table: "f32[N]"', declaration))
    plan_one(TABLE.replace("SUBSCRIPT", clamp))


def test_a_float_is_no_subscript_until_it_is_rounded():
    text = TABLE.replace('"f32[N]"', '{type: "f32[N]", outside: 0}')
    (found,) = diagnostics(plan_one, text.replace("SUBSCRIPT", "u[i] * 2"))
    assert "is f32, not an integer" in found.message
    plan_one(text.replace("SUBSCRIPT", found.fix.split("`")[1]))


def test_nested_data_are_limited_in_a_statement_and_kept_in_memory_across_several():
    start = 'inputs: {m: {type: "i32[64, 64]", outside: reflect}}\noutputs: {y: "i32[64]"}\ncompute: |\n'
    (found,) = diagnostics(plan_one, f"{start}  y[i] = {'m[i, ' * 12}i{']' * 12}")
    assert "over the limit of 8 deep" in found.message
    chain = ["t0[i] = m[i, i]", *(f"t{n + 1}[i] = m[t{n}[i], t{n}[i] + 1]" for n in range(40)), "y[i] = t40[i]"]
    assert len(plan_one(start + "".join(f"  {line}\n" for line in chain)).steps) == 5
