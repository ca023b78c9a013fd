"""Faults put into GEMMs with parts, a second product, fallbacks or an order. The check must fail on each."""

import pytest

from kernwright.checking.reports import verdict
from support import Built, Saboteur, kernels

# So large that only a few blocks are run.
PARTS = """
      inputs: {x: "f16[4096, 1024]", wq: "f16[4096, 1024]", wk: "f16[128, 1024]", wv: "f16[128, 1024]"}
      outputs: {q: "f16[4096, 4096]", k: "f16[4096, 128]", v: "f16[4096, 128]"}
      compute: |
        q[t, n] = sum(x[t, d] * wq[n, d])
        k[t, g] = sum(x[t, d] * wk[g, d])
        v[t, g] = sum(x[t, d] * wv[g, d])
      schedule: {tile: [128, 128, 64], stages: 3}
"""
# TMA stores one part, and the other is staged in the same memory.
TWO_ROUTES = """
      inputs: {x: "f16[256, 64]", a: "f16[192, 64]", b: "f16[67, 64]"}
      outputs: {y: "f16[256, 192]", z: "f16[256, 67]"}
      compute: |
        y[t, n] = sum(x[t, d] * a[n, d])
        z[t, g] = sum(x[t, d] * b[g, d])
      schedule: {tile: [128, 64, 64], warps: 8, cluster: 1}
"""
ADDED = """
      inputs: {x: "f16[64, 256]", w: "f16[64, 256]", low: "f16[64, 16]", b: "f16[64, 16]"}
      outputs: {y: "f32[64, 64]"}
      compute: y[t, n] = sum(x[t, d] * w[n, d]) + sum(low[t, r] * b[n, r])
      schedule: {tile: [64, 64, 64], split_k: 1}
"""
ODD = """
      sizes: {N: {typical: 4096}, K: {typical: 768}}
      inputs: {x: "f16[2048, K]", w: "f16[N, K]"}
      outputs: {y: "f16[2048, N]"}
      compute: y[m, n] = sum(x[m, k] * w[n, k])
      schedule: {tile: [64, 64, 64]}
"""
CHAIN = """
      inputs: {a: "f32[40, 48]", b: "f32[48, 56]", c: "f32[56, 16]"}
      outputs: {y: "f32[40, 16]"}
      compute: y[i, l] = sum(a[i, j] * b[j, k] * c[k, l])
"""
DILATED = """
      inputs: {x: {type: "f16[3, 12, 12, 64]", outside: 0}, w: "f16[64, 3, 3, 64]"}
      outputs: {y: "f16[3, 12, 12, 64]"}
      compute: y[b, i, j, f] = sum(x[b, i + 2 * r - 2, j + 2 * s - 2, c] * w[f, r, s, c])
      schedule: {tile: [64, 64, 64], split_k: 1}
"""
# Each has a spec, a chip, the text that is changed, what it becomes, and the sizes to check.
FAULTS = {
    "a narrow part loads another's weights": (PARTS, "sm_80", "&args.wk[", "&args.wv[", {}),
    "a narrow part takes another's map": (PARTS, "sm_90", "wk_tma, wk_box", "wv_tma, wk_box", {}),
    "staging does not wait for another part's stores": (
        TWO_ROUTES, "sm_90", "cp_async_bulk_wait_group_read<0>();  // TMA has read what another", "//", {},
    ),
    "the second product's K has no end": (ADDED, "sm_80", "k < residue", "true", {}),
    "the second product is left out": (ADDED, "sm_90", "ceil_div(16, kTileK)", "0 * ceil_div(16, kTileK)", {}),
    "an odd K takes aligned loads": (ODD, "sm_80", "if (args.K % 8 == 0)", "if (true)", {"N": 65, "K": 73}),
    "a pair stops short": (CHAIN, "sm_80", "ceil_div(56, kTileK)", "ceil_div(56, kTileK) - 1", {}),
    "a tap is off by one": (DILATED, "sm_80", "% 3 * 128 +", "% 3 * 128 + 64 +", {}),
    "a window runs into the next row": (DILATED, "sm_80", "% 12) + 9); });", "% 12) + 11); });", {}),
    "a tap is dilated twice": (DILATED, "sm_90", "% 3 * 2,", "% 3 * 2 * 2,", {}),
    "a filter's base walks too far": (DILATED, "sm_90", "{{-2, -2, 1},", "{{-2, -1, 1},", {}),
}  # fmt: skip


@pytest.mark.long
@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_caught(name):
    spec, arch, old, new, sizes = FAULTS[name]
    built = Built(kernels(f"    k:\n      arch: {arch}{spec}"), Saboteur(arch, (old, new)))
    results = built.check("k", **sizes)
    assert verdict(results) == "failed"
    assert any(result.status == "failed" and "reduced" not in result.case for result in results)


@pytest.mark.long
def test_parts_whose_epilogues_take_different_routes_pass_as_generated():
    built = Built(kernels(f"    k:\n      arch: sm_90{TWO_ROUTES}"), Saboteur("sm_90"))
    built.assert_passes("k")
