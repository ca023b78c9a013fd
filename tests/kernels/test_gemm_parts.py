"""Products that share an operand, as the parts of one launch."""

import numpy as np
import pytest
import yaml

from kernwright.ir.targets import HOPPER, TARGETS
from kernwright.planner.estimates import estimated_us
from kernwright.planner.kernels import candidates
from random_products import joined
from support import Built, kernels, plan_one, plan_text, small_integers, watchful_cpu

QKV = """
    {name}:
      arch: {arch}
      inputs: {{x: "f16[{t}, 136]", wq: "f16[200, 136]", wk: "f16[72, 136]", wv: "f16[72, 136]", bias: "f16[72]"}}
      outputs: {{q: "f16[{t}, 200]", k: "f16[{t}, 72]", v: "f32[{t}, 72]"}}
      compute: |
        q[t, n] = 2 * sum(x[t, d] * wq[n, d])
        k[t, g] = relu(sum(wk[g, j] * x[t, j]) + bias[g])
        v[s, g] = sum(x[s, d] * wv[g, d])
      schedule: {{{pins}}}"""
ROTATED = """
    rotated:
      sizes: {T: {typical: 70}}
      inputs: {x: "bf16[T, 64]", wq: "bf16[3, 64, 64]", wv: "bf16[2, 64, 64]", c: "f32[T, 32]", s: "f32[T, 32]"}
      outputs: {q: "bf16[T, 3, 64]", v: "bf16[2, T, 64]"}
      compute: |
        p[t, h, e] = sum(x[t, d] * wq[h, e, d])
        q[t, h, e] = p[t, h, e] * c[t, e % 32] + where(e < 32, -1, 1) * p[t, h, (e + 32) % 64] * s[t, e % 32]
        v[h, t, e] = sum(x[t, d] * wv[h, e, d])
"""
PAGED = """
    paged:
      sizes: {T: {typical: 70}}
      inputs:
        {x: "bf16[T, 64]", wq: "bf16[3, 64, 64]", wk: "bf16[2, 64, 64]", wv: "bf16[2, 64, 64]", slot: "i32[T]",
         c: "f32[T, 32]", s: "f32[T, 32]"}
      outputs: {q: "bf16[T, 3, 64]", keys: "bf16[9, 16, 2, 64]", values: "bf16[9, 16, 2, 64]"}
      compute: |
        p[t, h, e] = sum(x[t, d] * wq[h, e, d])
        q[t, h, e] = p[t, h, e] * c[t, e % 32] + where(e < 32, -1, 1) * p[t, h, (e + 32) % 64] * s[t, e % 32]
        r[t, g, e] = sum(x[t, d] * wk[g, e, d])
        k[t, g, e] = r[t, g, e] * c[t, e % 32] + where(e < 32, -1, 1) * r[t, g, (e + 32) % 64] * s[t, e % 32]
        keys[slot[t] // 16, slot[t] % 16, g, e] = k[t, g, e]
        values[slot[t] // 16, slot[t] % 16, g, e] = sum(x[t, d] * wv[g, e, d])
"""
FORMS = {
    "paged": PAGED,
    "rotated": ROTATED,
    "any_widths": """
    any_widths:
      sizes: {T: {typical: 40}, A: {typical: 96, min: 0}, B: {typical: 32, min: 0}, K: {typical: 64, min: 0}}
      inputs: {x: "f16[T, K]", a: "f16[K, A]", b: "f16[K, B]"}
      outputs: {y: "f16[T, A]", z: "f16[T, B]"}
      compute: |
        y[t, n] = sum(x[t, k] * a[k, n])
        z[t, n] = sum(x[t, k] * b[k, n])
    """,
    "staged_for_one": """
    staged_for_one:
      inputs: {x: "bf16[70, 64]", a: "bf16[64, 128]", b: "bf16[64, 48]"}
      outputs: {y: "f32[70, 128]", z: "e4m3[70, 48]"}
      compute: |
        y[t, n] = sum(x[t, k] * a[k, n])
        z[t, g] = sum(x[t, k] * b[k, g])
    """,
    "along_rows": """
    along_rows:
      inputs: {x: "i8[2, 88, 48]", a: "i8[2, 70, 48]", b: "i8[2, 9, 48]"}
      outputs: {y: "i32[2, 70, 88]", z: "i8[2, 9, 88]"}
      compute: |
        y[h, n, t] = sum(x[h, t, k] * a[h, n, k])
        z[h, n, t] = sum(x[h, t, k] * b[h, n, k]) // 64
    """,
    "gated_and_plain": """
    gated_and_plain:
      inputs: {x: "f32[50, 40]", g: "f32[44, 40]", u: "f32[44, 40]", r: "f32[8, 40]"}
      outputs: {y: "f32[50, 44]", z: "f32[50, 8]"}
      compute: |
        y[t, n] = relu(sum(x[t, k] * g[n, k])) * sum(x[t, k] * u[n, k])
        z[t, e] = sum(x[t, k] * r[e, k])
    """,
    "slices_of_one": """
    slices_of_one:
      sizes: {T: {typical: 20}}
      inputs: {x: "bf16[T, 72]", w: "bf16[104, 72]"}
      outputs: {y: "bf16[T, 104]"}
      ranges: {n: 80, g: 24}
      compute: |
        y[t, 0 + n] = sum(x[t, k] * w[n, k])
        y[t, 80 + g] = relu(sum(x[t, k] * w[80 + g, k]))
    """,
    "feeding_another": """
    feeding_another:
      inputs: {x: "f16[4100, 64]", a: "f16[64, 64]", b: "f16[2048, 64]", c: "f16[24, 64]"}
      outputs: {y: "f16[4100, 24]", z: "f16[4100, 2048]"}
      compute: |
        h[t, n] = f16(sum(x[t, k] * a[n, k]))
        y[t, e] = sum(h[t, n] * c[e, n])
        z[t, f] = sum(x[t, k] * b[f, k])
    """,
}
SCHEDULES = {
    "portable": ("sm_80", 70, "tile: [32, 64, 32], split_k: 1"),
    "persistent": ("sm_90", 150, "tile: [64, 64, 64], warps: 4, cluster: 2, split_k: 1"),
}
LONG_SCHEDULES = {
    "portable_split": ("sm_80", 9, "tile: [16, 32, 64], warps: 4, split_k: 3"),
    "cooperative": ("sm_90", 150, "tile: [128, 48, 64], warps: 8, cluster: [1, 2], split_k: 1"),
    "swapped": ("sm_90", 40, "tile: [48, 64, 64], cluster: 2, split_k: 1"),
    "swapped_and_split": ("sm_90", 5, "tile: [8, 64, 64], cluster: 1, split_k: 3"),
    "split_in_two_launches": ("sm_90", 70, "tile: [64, 64, 64], cluster: 1, split_k: 9"),
}
LLAMA = """
    sizes: {T: {typical: %d}}
    inputs: {x: "bf16[T, 4096]", wq: "bf16[4096, 4096]", wk: "bf16[1024, 4096]", wv: "bf16[1024, 4096]"}
    outputs: {%s}
    compute: |
      %s
"""
STATEMENTS = {
    f'{name}: "bf16[T, {width}]"': f"{name}[t, n] = sum(x[t, d] * w{name}[n, d])"
    for name, width in (("q", 4096), ("k", 1024), ("v", 1024))
}


def built_for(name):
    arch, rows, pins = (SCHEDULES | LONG_SCHEDULES)[name]
    return Built(kernels(QKV.format(name=name, arch=arch, t=rows, pins=pins)), watchful_cpu(arch)), rows


def part_counts(plan):
    return [len(step.variants[0].parts) for step in plan.steps]


@pytest.mark.parametrize("name", [*SCHEDULES, *(pytest.param(each, marks=pytest.mark.long) for each in LONG_SCHEDULES)])
def test_each_part_has_its_own_weights_and_epilogue(name):
    built, rows = built_for(name)
    x, bias = small_integers(rows, 136), small_integers(72)
    wq, wk, wv = small_integers(200, 136), small_integers(72, 136), small_integers(72, 136, seed=1)
    assert part_counts(built.plan(name).on(built.device.target)) == [3]
    found = built.run(name, x=x, wq=wq, wk=wk, wv=wv, bias=bias)
    assert np.array_equal(found["q"], 2 * x @ wq.T)
    assert np.array_equal(found["k"], np.maximum(x @ wk.T + bias, 0))
    assert np.array_equal(found["v"], x @ wv.T)
    built.assert_passes(name)
    built.assert_compiles_cleanly()


@pytest.mark.long
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", FORMS)
def test_other_forms(name, arch):
    is_pinned = arch == "sm_90" and name != "gated_and_plain"
    text = FORMS[name].rstrip() + f"\n      arch: {arch}" + "\n      schedule: {cluster: 1}" * is_pinned
    built = Built(kernels(text), watchful_cpu(arch))
    assert part_counts(built.plan(name).on(TARGETS[arch]))[0] == (3 if name == "paged" else 2)
    built.assert_passes(name)
    built.assert_compiles_cleanly()


@pytest.mark.long
@pytest.mark.parametrize("seeds", [(0, 4, 8, 14, 22, 32), (1, 3, 9, 31, 33)], ids=["sm_80", "sm_90"])
def test_random_parts_and_added_products(seeds):
    found = {f"joined_{seed}": joined(seed) for seed in seeds}
    built = Built(yaml.dump({"kernels": found}, sort_keys=False), watchful_cpu(found[f"joined_{seeds[0]}"]["arch"]))
    built.assert_compiles_cleanly()
    for name in found:
        assert len(built.plan(name).steps) == 1
        built.assert_passes(name)


def test_projections_with_rotary_embeddings_and_paged_writes_are_one_launch():
    (plan,) = plan_text(kernels(PAGED)).plans
    assert part_counts(plan) == [3]


@pytest.mark.parametrize(
    "tokens", [1, pytest.param(100, marks=pytest.mark.long), pytest.param(4096, marks=pytest.mark.long)]
)
def test_one_launch_is_estimated_to_be_no_slower_than_three(tokens):
    joint = plan_one(LLAMA % (tokens, ", ".join(STATEMENTS), "\n      ".join(STATEMENTS.values())))
    apart = [plan_one(LLAMA % (tokens, *pair)) for pair in STATEMENTS.items()]
    for target in joint.kernel.targets:
        assert len(joint.on(target).launches({"T": tokens})) == 1
        times = [estimated_us(plan, {"T": tokens}, target) for plan in (joint, *apart)]
        assert times[0] <= sum(times[1:])
    assert candidates(joint, joint.steps[0], {"T": tokens}, HOPPER)


@pytest.mark.parametrize(
    ("second", "why"),
    [
        ("z[t, g] = sum(x[t, d] * across[d, g])", "its weights lie the other way"),
        ("z[t, g] = sum(x[t, d] * narrow[g, d])", "its weights have another dtype"),
        ("z[t, g] = sum(x[t, d] * w[g, d]) + skip[t, g]", "its epilogue loads a whole tensor"),
        ("z[t, g] = sum(x[t, d] * w[g, d]) + y[t, 0]", "it needs the first"),
        ("z[t, g] = sum(x[t, d] * shifted[g, d + 1])", "its weights are not aligned"),
    ],
)
def test_products_that_cannot_share_a_main_loop_get_a_launch_each(second, why):
    plan = plan_one(f"""
        inputs:
          {{x: "f16[64, 64]", w: "f16[64, 64]", across: "f16[64, 24]", narrow: "i8[24, 64]", skip: "f16[64, 24]",
           shifted: "f16[24, 72]"}}
        outputs: {{y: "f16[64, 64]", z: "f16[64, 24]"}}
        ranges: {{g: 24, d: 64}}
        compute: |
          y[t, n] = sum(x[t, d] * w[n, d])
          {second}
    """)
    assert part_counts(plan) == [0, 0], why
