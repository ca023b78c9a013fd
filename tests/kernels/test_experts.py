"""Grouped GEMMs, and operands whose rows are gathered."""

from pathlib import Path

import numpy as np
import pytest

from kernwright.checking.cases import Case
from kernwright.checking.reports import verdict
from kernwright.checking.trial import Trial
from kernwright.devices.base import LaunchError
from kernwright.devices.cpu import CpuDevice
from kernwright.ir.targets import TARGETS
from kernwright.ptx.batch import Observer
from support import Built, Saboteur, kernels, kernwright, plan_one, plan_text, small_integers, watchful_cpu

FORMS = Path(__file__).with_name("experts.yaml").read_text()
ONE = """
    k:
      arch: {arch}
      sizes: {{T: {{typical: 400}}}}
      inputs: {{x: "f16[T, 72]", expert: "i64[T, 2]", w: {{type: "f16[40, 80, 72]", outside: 0}}}}
      outputs: {{h: "f32[T, 2, 80]"}}
      compute: h[t, c, f] = sum(x[t, d] * w[expert[t, c], f, d])
      schedule: {{tile: [16, 64, 64], split_k: 1}}
"""
LAYER = """
    sizes: {T: {typical: [1, 16, 4096]}, D: 2048, F: 768, E: 128, C: 8}
    inputs:
      x: bf16[T, D]
      expert: i32[T, C]
      weight: f32[T, C]
      gate: {type: "bf16[E, F, D]", outside: 0}
      up: {type: "bf16[E, F, D]", outside: 0}
      down: {type: "bf16[E, D, F]", outside: 0}
    outputs: {y: "bf16[T, D]"}
    compute: |
      h[t, c, f] = bf16(silu(sum(x[t, d] * gate[expert[t, c], f, d])) * sum(x[t, d] * up[expert[t, c], f, d]))
      each_one[t, c, d] = bf16(sum(h[t, c, f] * down[expert[t, c], d, f]))
      y[t, d] = sum(weight[t, c] * each_one[t, c, d])
"""
ARCHES = ["sm_80", "sm_90"]
BUILT = {arch: Built(kernels(ONE.format(arch=arch)), watchful_cpu(arch)) for arch in ARCHES}
IN_FORMS = {arch: Built(FORMS, watchful_cpu(arch)) for arch in ARCHES}
ROUTINGS = {
    "one token": [39, 3],
    "as many as need no sort": [7, 7, 40, 0],
    "one more": [7, 7, -1, 0, 7, 39],
    "all on one expert": [33] * 40,
    "a tile and one either side": np.random.default_rng(0).permutation(np.repeat([1, 31, 32, 38], [15, 16, 17, 2])),
    "outside": [-1, 40, 2**32 + 1, -(2**63), 2**63 - 1, 1, 41, 2**31],
    "no tokens": [],
}


def wanted(x, expert, w):
    is_inside = (expert >= 0) & (expert < len(w))
    return np.einsum("td,tcfd->tcf", x, w[expert * is_inside] * is_inside[..., None, None])


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize("name", ROUTINGS)
def test_any_routing_is_right(name, arch):
    expert, w = np.array(ROUTINGS[name], np.int64).reshape(-1, 2), small_integers(40, 80, 72)
    x = small_integers(len(expert), 72)
    np.testing.assert_array_equal(BUILT[arch].run("k", x=x, expert=expert, w=w), wanted(x, expert, w))


@pytest.mark.parametrize("arch", ARCHES)
def test_a_nan_times_what_lies_outside_is_nan(arch):
    x, w, expert = small_integers(4, 72), small_integers(40, 80, 72), np.array([[-1, 2]] * 4)
    x[1, 5] = np.nan
    np.testing.assert_array_equal(BUILT[arch].run("k", x=x, expert=expert, w=w), wanted(x, expert, w))


class WeightReads(Observer):
    def __init__(self):
        self.experts = set()

    def accessed(self, access):
        if access.allocation and access.allocation.name == "w":
            offsets = access.offsets if access.moved is None else access.offsets[access.moved > 0]
            self.experts |= set((offsets // (80 * 72 * 2)).tolist())


@pytest.mark.parametrize("arch", ARCHES)
def test_idle_experts_are_never_read(arch):
    reads, expert = WeightReads(), np.array([[3, 35], [35, -1], [3, 20], [40, 3]])
    built = Built(kernels(ONE.format(arch=arch)), CpuDevice(TARGETS[arch], lambda launch: [reads]))
    built.run("k", x=small_integers(4, 72), expert=expert, w=small_integers(40, 80, 72))
    assert reads.experts == {3, 20, 35}


@pytest.mark.parametrize("arch", ARCHES)
def test_it_runs_with_no_workspace(arch):
    built = BUILT[arch]
    built.assert_compiles_cleanly()
    case = Case({"T": 5}, "no workspace", has_workspace=False)
    assert Trial(built.plan("k"), case, built.device, built.library).run().status == "passed"


def test_a_layer_has_one_sort_and_keeps_only_its_statements():
    plan = plan_one(LAYER + "    arch: sm_90").on(TARGETS["sm_90"])
    assert [variant.label for _, variant in plan.launches({"T": 4096})][:3] == ["sort", "wgmma", "wgmma"]
    assert [len(plan.launches({"T": tokens})) for tokens in (0, 1, 2, 3, 4096)] == [0, 3, 3, 4, 4]
    assert {buffer.tensor.name for buffer, _ in plan.buffers} == {"h", "each_one", "sorted_rows", "expert_starts"}
    assert not any(variant.scratch for _, variant in plan.launches({"T": 4096}))
    assert plan.launches({"T": 16})[1][1].tiling.sides[-1].group.is_sorted  # The operands are swapped.


def test_each_form_is_a_gemm_with_a_sort_for_each_routing():
    for plan in (each.on(TARGETS["sm_90"]) for each in plan_text(FORMS).plans):
        name, labels = plan.kernel.name, [variant.label for _, variant in plan.launches({})]
        assert labels.count("sort") == {"two_routings": 2, "embedded": 0, "some_logits": 0}.get(name, 1), name
        if "sort" not in labels:
            assert (labels, plan.workspace_bytes.constant) == (["wgmma"], 0), name


def test_stacked_experts_get_a_note_whose_fix_works():
    text = """
        inputs: {x: "f16[30, 32]", e: "i32[30]", w: {type: "f16[3 * 24, 32]", outside: 0}}
        outputs: {y: "f32[30, 24]"}
        compute: y[t, f] = sum(x[t, d] * w[e[t] * 24 + f, d])
    """
    assert "no axis of their own" in plan_one(text).steps[0].variants[0].notes[0]
    assert plan_one(text.replace(" * 24 +", ",").replace(" * 24", ", 24")).steps[-1].kind == "gemm"


def test_too_many_rows_are_refused():
    built, pointers = BUILT["sm_80"], {name: number << 41 for number, name in enumerate(["x", "expert", "w", "h"], 1)}
    with pytest.raises(LaunchError, match=r"over 2\^30 rows"):
        built.library.run(built.plan("k").kernel, pointers | {"T": 2**29 + 1}, 5 << 41)


def test_a_routing_that_is_overwritten_is_sorted_again():
    plan = plan_one("""
        arch: sm_80
        inputs: {x: "f16[40, 32]", e: "i32[40]", w: {type: "f16[3, 32, 32]", outside: 0}}
        outputs: {y: "f16[40, 32]", z: "f16[40, 32]", e: "i32[40]"}
        compute: |
          y[t, f] = sum(x[t, d] * w[e[t], f, d])
          e[0] = 2
          z[t, f] = sum(y[t, d] * w[e[t], f, d])
    """)
    assert [variant.label for _, variant in plan.launches({})].count("sort") == 2


@pytest.mark.long
@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize("name", [line.split(":")[0].strip() for line in FORMS.split("\n") if line[:3].count(" ") == 2])
def test_each_form_passes_its_check(name, arch):
    IN_FORMS[arch].assert_compiles_cleanly()
    IN_FORMS[arch].assert_passes(name)


@pytest.mark.long
@pytest.mark.parametrize("arch", ARCHES)
def test_every_case_passes_and_none_is_skipped(arch):
    results = BUILT[arch].check("k")
    assert {result.status for result in results} == {"passed"}
    assert any("2^31" in result.case and "no workspace" not in result.case for result in results)


@pytest.mark.long
def test_experts_past_2_to_the_31_with_a_given_routing(tmp_path):
    (tmp_path / "big.yaml").write_text(
        kernels("""
        k:
          arch: sm_90
          inputs: {x: "bf16[24, 2048]", expert: "i32[24]", w: {type: "bf16[256, 7168, 2048]", outside: 0}}
          outputs: {y: "bf16[24, 7168]"}
          compute: y[t, f] = sum(x[t, d] * w[expert[t], f, d])
        """)
    )
    np.savez(tmp_path / "routing.npz", expert=np.repeat([255, 200, 150], 8).astype(np.int32))
    result = kernwright("check", tmp_path / "big.yaml", "--in", tmp_path / "routing.npz")
    assert result.exit_code == 0, result.output


# Each has a chip, the text that is changed, what it becomes, and the tokens to check.
FAULTS = {
    "the sort is not stable": ("sm_80", "(1u << lane) - 1", "~1u << lane", 40_000),
    "a row is lost between two warps": ("sm_80", "row < stop ? experts[i]", "row + 1 < stop ? experts[i]", 60),
    "a tile spills into the next expert": ("sm_80", "lesser(rows - own.row * kTileRows, kTileRows)", "kTileRows", 60),
    "a full tile has an empty one after it": ("sm_90", "ceil_div(rows_, kTileRows)", "rows_ / kTileRows + 1", 60),
    "a window forgets the tiles before it": ("sm_90", "tiles_through_ += tiles_passed;", "", 60),
    "an expert outside is read": ("sm_80", "(-expert + 39 >= 0)", "true", 60),
    "rows are not sorted": ("sm_90", "routing.row(first_column + column) / 2", "(first_column + column) / 2", 40_000),
    "cp.async's writes are not fenced": ("sm_90", "fence_proxy_async();  // For wgmma.", "//", 60),
}  # fmt: skip


@pytest.mark.long
@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_caught(name):
    arch, old, new, tokens = FAULTS[name]
    results = Built(kernels(ONE.format(arch=arch)), Saboteur(arch, (old, new))).check("k", T=tokens)
    assert verdict(results) == "failed"
    assert any(result.status == "failed" and "reduced" not in result.case for result in results)


def test_each_image_may_choose_its_filters():
    plan = plan_one("""
        arch: sm_80
        inputs: {x: {type: "f16[3, 6, 6, 16]", outside: 0}, expert: "u8[3]", w: "f16[4, 16, 3, 3, 16]"}
        outputs: {y: "f16[3, 6, 6, 16]"}
        compute: y[b, i, j, f] = sum(x[b, i + r - 1, j + s - 1, c] * w[expert[b] % 4, f, r, s, c])
    """)
    assert plan.steps[-1].kind == "gemm"
