"""Sizes and pointers that are aligned in the typical launch, but not in every one."""

import numpy as np
import pytest

from kernwright.ir.targets import HOPPER, TARGETS
from support import Built, kernels, plan_one, small_integers, watchful_cpu

PRODUCT = """
      sizes: {{M: {{typical: 2048}}, {sizes}}}
      inputs: {{x: {{type: "f16[M, K]", align: {align}}}, w: "f16[{w}]"}}
      outputs: {{y: "f16[M, N]"}}
      compute: y[m, n] = sum(x[m, k] * w[{at}])
"""
BOTH = "N: {typical: 51200}, K: {typical: 768}"
FALLBACKS = ["any_output", "packing", "general"]


def product(sizes=BOTH, w="N, K", align=16):
    return PRODUCT.format(sizes=sizes, w=w, at=w.lower(), align=align)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (product(), FALLBACKS),
        (product("N: 4096, K: 768"), []),
        (product("N: {typical: 4096, multiple_of: 8}, K: {typical: 768, multiple_of: 8}"), []),
        (product("N: {typical: 4096}, K: 768"), ["general"]),
        (product("N: {typical: 4096}, K: 768", w="K, N"), ["packing", "general"]),
        (product("N: 4096, K: 768", align=2), ["packing", "general"]),
        (product("N: {typical: 64}, K: {typical: 64}"), ["general"]),
    ],
    ids=["both", "fixed", "multiples", "only_stores", "only_loads", "pointer", "small"],
)
def test_a_kernel_has_only_the_fallbacks_that_a_launch_can_reach(text, wanted):
    (step,) = plan_one(text + "      arch: sm_80\n      schedule: {tile: [128, 128, 32]}").steps
    assert [each.name for each in step.variants if each.name in FALLBACKS] == wanted


def test_an_odd_size_keeps_wide_loads_and_hoppers_kernel():
    plan = plan_one(product())
    for target in (TARGETS["sm_80"], HOPPER):
        for columns, k, launches in ((50257, 768, 1), (51200, 769, 3), (50257, 769, 3)):
            *packs, (_, gemm) = plan.on(target).launches({"M": 2048, "N": columns, "K": k})
            assert (len(packs) + 1, gemm.label) == (launches, "wgmma" if target is HOPPER else "mma")
            assert [access.width for access in gemm.staged] == [8, 8]
        assert len(plan.on(target).without_workspace().launches({"M": 2048, "N": 50257, "K": 769})) == 1


@pytest.mark.long
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_each_fallback_is_right(arch):
    pins = f"      arch: {arch}\n      schedule: {{tile: [128, 128, 64]}}"
    built = Built(
        kernels("    k:" + product("N: {typical: 4096}, K: {typical: 768}", align=2) + pins), watchful_cpu(arch)
    )
    for columns, k in ((137, 72), (136, 73), (1, 1)):
        x, w = small_integers(130, k), small_integers(columns, k)
        assert np.array_equal(built.run("k", x=x, w=w), x @ w.T)
    built.assert_passes("k")
    built.assert_compiles_cleanly()
