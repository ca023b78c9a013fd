import numpy as np
import pytest

from kernwright.devices.cpu import CpuDevice
from kernwright.emit.render import render
from kernwright.ir.targets import HOPPER, TARGETS
from kernwright.planner.kernels import candidates
from kernwright.toolchain.compiling import compile_cuda
from support import Built, diagnostics, kernels, plan_one, plan_text, small_integers, watchful_cpu

DTYPES = {
    "bytes": ("u8", "i8", "i8", "f32"),
    "fp8": ("e4m3", "e5m2", "bf16", "f32"),
    "fast": ("f32", "f32", "f32", "tf32"),
    "triple": ("f32", "f32", "f32", "tf32x3"),
}
TEXT = "".join(
    f"""
    {name}:
      precision: {precision}
      inputs: {{a: "{a}[72, 272]", b: "{b}[96, 272]"}}
      outputs: {{c: "{c}[72, 96]"}}
      compute: c[m, n] = sum(a[m, k] * b[n, k])
      schedule: {{cluster: 1, split_k: 1}}"""
    for name, (a, b, c, precision) in DTYPES.items()
)
BUILT = Built(
    "arch: sm_90\n"
    + kernels(
        TEXT
        + """
    waves:
      each: {W: [4, 8], C: [1, 2]}
      sizes: {M: {typical: 4096}, K: {typical: 256, multiple_of: 8}}
      inputs: {x: "bf16[M, K]", w: "bf16[136, K]", bias: "bf16[136]", y: "f16[M, 136]"}
      outputs: {y: "f16[M, 136]"}
      compute: y[m, n] = relu(sum(x[m, k] * w[n, k]) + bias[n]) + y[m, n]
      schedule: {tile: [128, 96, 64], warps: W, cluster: C, stages: 3}
    transposed_operands:
      inputs: {a: "f16[3, 136, 200]", b: "f16[3, 136, 72]"}
      outputs: {c: "f32[3, 200, 72]"}
      compute: c[h, m, n] = sum(a[h, k, m] * b[h, k, n])
      schedule: {tile: [64, 128, 64], cluster: 2, split_k: 2}
    heads:
      inputs: {x: "f16[2, 64, 72]", w: "f16[2, 3, 64, 72]", scale: "f32[2, 64]"}
      outputs: {y: "f16[2, 2, 3, 64, 64]"}
      compute: y[t, b, h, s, d] = sum(x[b, s, k] * w[t, h, d, k]) * scale[b, s]
      schedule: {cluster: 1}
    gated:
      inputs: {x: "f16[70, 72]", w: "f16[160, 72]"}
      outputs: {y: "f16[70, 80]", gate: "i8[70, 80]"}
      compute: |
        gate[m, n] = sum(x[m, k] * w[2 * n, k])
        y[m, n] = sum(x[m, k] * w[2 * n + 1, k]) * (gate[m, n] > 0)
      schedule: {cluster: 1}
    odd:
      inputs: {a: "f16[70, 69]", b: "f16[101, 69]", c: "f16[70, 101]"}
      outputs: {y: "f16[70, 101]"}
      compute: y[m, n] = sum(a[m, k] * b[n, k]) - c[m, n]
      schedule: {tile: [64, 64, 64], cluster: 1}
    swapped:
      inputs: {x: "f16[5, 136]", w: "f16[200, 136]", bias: "f16[200]"}
      outputs: {y: "f16[5, 200]"}
      compute: y[m, n] = sum(x[m, k] * w[n, k]) + bias[n]
      schedule: {tile: [16, 64, 64], cluster: 1}
    """
    ),
    watchful_cpu("sm_90"),
)
LINEAR = """
    sizes: {M: {typical: 4096}}
    inputs: {x: "f16[M, 1024]", w: "f16[1024, 1024]"}
    outputs: {y: "f16[M, 1024]"}
    compute: y[m, n] = sum(x[m, k] * w[n, k])
"""
SMALL = LINEAR.replace("1024", "128") + "    schedule: {cluster: 1}"


def variant(name):
    return BUILT.plan(name).on(HOPPER).steps[0].variants[0]


def test_every_kernel_here_is_hoppers_own():
    assert {variant(plan.kernel.name).template for plan in BUILT.module.plans} == {"gemm/wgmma.cu.j2"}


@pytest.mark.parametrize("name", ["waves_4_1", "waves_4_2", "waves_8_1", "waves_8_2"])
@pytest.mark.parametrize(("m", "k"), [(601, 264), (1, 64), (130, 0)])
def test_several_waves_with_iterations_that_are_no_multiple_of_the_stages(name, m, k):
    x, w, bias, y = small_integers(m, k), small_integers(136, k), small_integers(136), small_integers(m, 136)
    np.testing.assert_array_equal(BUILT.run(name, x=x, w=w, bias=bias, y=y), np.maximum(x @ w.T + bias, 0) + y)


@pytest.mark.parametrize("name", DTYPES)
def test_each_dtype(name):
    a, b = abs(small_integers(72, 272)), small_integers(96, 272)
    got = BUILT.run(name, a=a, b=b)
    np.testing.assert_array_equal(got, np.clip(a @ b.T, -128, 127) if name == "bytes" else a @ b.T)


def test_three_tf32_products_keep_infinities():
    a, b = np.ones((72, 272)), np.ones((96, 272))
    a[0, 0], b[1, 0], b[2, 0], b[3, 0] = np.inf, -np.inf, 0, np.nan
    got = BUILT.run("triple", a=a, b=b)[:2, :4]
    np.testing.assert_array_equal(got, [[np.inf, -np.inf, np.nan, np.nan], [272, -np.inf, 271, np.nan]])


def test_three_tf32_products_are_as_good_as_f32():
    a, b = (np.random.default_rng(n).standard_normal((n, 272)).astype(np.float32) for n in (72, 96))
    exact, in_order = a.astype(float) @ b.astype(float).T, np.cumsum(a[:, None] * b, axis=2)[..., -1]
    assert np.std(BUILT.run("triple", a=a, b=b) - exact) < 2 * np.std(in_order - exact)


def test_operands_that_wgmma_transposes_in_batches_with_a_split():
    a, b = small_integers(3, 136, 200), small_integers(3, 136, 72)
    np.testing.assert_array_equal(BUILT.run("transposed_operands", a=a, b=b), np.einsum("hkm,hkn->hmn", a, b))


def test_a_permuted_output_leaves_by_tma():
    x, w, scale = small_integers(2, 64, 72), small_integers(2, 3, 64, 72), small_integers(2, 64)
    wanted = np.einsum("bsk,thdk,bs->tbhsd", x, w, scale)
    np.testing.assert_array_equal(BUILT.run("heads", x=x, w=w, scale=scale), wanted)
    assert variant("heads").bulk_stores


def test_a_gated_pair_shares_one_wgmma():
    x, w = small_integers(70, 72), small_integers(160, 72)
    outputs, gate = BUILT.run("gated", x=x, w=w), x @ w[::2].T
    np.testing.assert_array_equal(outputs["gate"], np.clip(gate, -128, 127))
    np.testing.assert_array_equal(outputs["y"], x @ w[1::2].T * (gate > 0))
    assert variant("gated").joins_products


def test_what_tma_cannot_address_is_packed_or_staged():
    a, b, c = small_integers(70, 69), small_integers(101, 69), small_integers(70, 101)
    np.testing.assert_array_equal(BUILT.run("odd", a=a, b=b, c=c), a @ b.T - c)
    assert len(variant("odd").before) == 2 and variant("odd").route.staged


def test_few_rows_become_the_columns():
    x, w, bias = small_integers(5, 136), small_integers(200, 136), small_integers(200)
    np.testing.assert_array_equal(BUILT.run("swapped", x=x, w=w, bias=bias), x @ w.T + bias)
    assert variant("swapped").shape.columns == 16


@pytest.mark.parametrize("name", ["fp8", "triple", "gated", "odd", "transposed_operands"])
def test_check_passes(name):
    BUILT.assert_passes(name)


def test_compiles_cleanly():
    BUILT.assert_compiles_cleanly()


class Image(CpuDevice):
    """An H100 that has loaded the image which one set of flags gives."""

    def __init__(self, flag):
        self.kernels = []
        super().__init__(HOPPER, lambda launch: self.kernels.append(launch.kernel) or [])
        self._flag = flag

    def compile(self, module):
        return compile_cuda("spec", render(module).cuda, [self._flag])


@pytest.mark.parametrize(
    ("flag", "is_own"),
    [("-arch=sm_80", False), ("-arch=sm_90", False), ("-gencode=arch=compute_90a,code=sm_90a", True)],
)
def test_the_launcher_uses_what_the_loaded_image_holds(flag, is_own):
    built, x, w = Built(f"kernels:\n  k:{SMALL}", Image(flag)), small_integers(3, 128), small_integers(128, 128)
    np.testing.assert_array_equal(built.run("k", x=x, w=w), x @ w.T)
    assert ["wgmma" in name for name in built.device.kernels] == [is_own]


def test_each_target_has_its_own_pins():
    plan = plan_one(LINEAR + "    schedule: [{stages: 2}, {when: {arch: sm_90}, tile: [128, 208, 64], cluster: 2}]")
    pins = {name: plan.on(chip).steps[0].variants[0].pins for name, chip in TARGETS.items()}
    assert (pins["sm_90"]["tile"], pins["sm_90"]["stages"]) == ([128, 208, 64], 2)
    assert pins["sm_80"] == pins["sm_120"] != pins["sm_90"]


@pytest.mark.parametrize(
    ("pins", "fix"),
    [
        ("tile: [128, 192, 64], stages: 9", "stages: 5"),
        ("tile: [128, 200, 64]", "tile: [128, 192, 64]"),
        ("cluster: 4", "cluster: 2"),
        ("tile: [64, 256, 32], cluster: 2", "tile: [64, 256, 64]"),
    ],
)
def test_a_pin_that_hopper_cannot_obey_is_named_with_the_nearest_value(pins, fix):
    (fault,) = diagnostics(plan_one, LINEAR + f"    schedule: {{when: {{arch: sm_90}}, {pins}}}")
    assert "in Hopper's kernel" in fault.message and fault.fix == f"use `{fix}`"


def test_a_cluster_is_refused_for_other_targets():
    (fault,) = diagnostics(plan_one, LINEAR + "    schedule: {cluster: 2}")
    assert "`when: {arch: sm_90}`" in fault.message


@pytest.mark.parametrize("name", ["sm_80", "sm_90"])
def test_every_candidate_is_obeyed(name):
    plan, chip = plan_one(LINEAR), TARGETS[name]
    found = candidates(plan, plan.steps[0], {"M": 4096}, chip)
    pinned = [plan_text(f"arch: {name}\nkernels:\n  k:{LINEAR}    schedule: {pins}").plans[0] for pins in found]
    variants = [each.on(chip).steps[0].variants[0] for each in pinned]
    assert [each.pins for each in variants] == found and len(found) > 6
    assert variants[0] == plan.on(chip).steps[0].variants[0]
