"""What holds of pins, tuned schedules and targets in every family."""

import re

import pytest
import yaml

from kernwright.emit.render import render
from kernwright.errors import Faults, SpecError
from kernwright.ir.targets import HOPPER, PORTABLE_SHARED_BYTES, TARGETS, architecture_flags
from kernwright.planner.kernels import candidates
from kernwright.selection import load
from kernwright.spec.files import read_definitions
from kernwright.spec.tuned import TunedFile
from support import ROOT, kernwright, plan_text


def kernel(output, compute, **more):
    return {
        "sizes": {"M": {"typical": 512}, "K": {"typical": 512}},
        "inputs": {"x": {"type": "f16[M, K]", **more}, "r": output, "scale": "f32"},
        "outputs": {"y": output},
        "compute": compute,
    }


KERNELS = {
    "move": kernel("f16[K, M]", "y[k, m] = x[m, k] + r[k, m]"),
    "product": kernel("f16[M, M]", "y[m, n] = sum(x[m, k] * x[n, k]) + r[m, n]"),
    "map": kernel("f16[M, K]", "y[m, k] = x[m, k] * scale + r[m, k]"),
    "rows": kernel("f16[M]", "y[m] = sum(x[m, k]) + r[m]"),
    "columns": kernel("f16[K]", "y[k] = sum(x[m, k]) + r[k]"),
    "stencil": kernel("f16[M, K]", "y[m, k] = x[m - 1, k] + x[m, k + 1] + r[m, k]", outside=0),
    "semiring": kernel("f16[M, M]", "y[m, n] = min(x[m, k] + x[n, k]) + r[m, n]"),
}
PINS = {"stages": [1, 3, 70], "unroll": [True, False], "threads": [96, 512, 7], "warps": [4, 3], "split_k": [3, 600]}
TILES = {"move": [[5, 7], [1, 9]], "product": [[64, 64, 64], [48, 50, 7]]}


def text_of(name, **more):
    return yaml.dump({"kernels": {name: KERNELS[name] | more}}, sort_keys=False)


@pytest.mark.parametrize("name", KERNELS)
def test_a_pin_is_obeyed_by_every_variant_or_refused_with_a_value_that_is(name):
    obeyed = set()
    for key, values in (PINS | {"tile": TILES.get(name, [{"k": 7}, {"k": 2048}])}).items():
        for value in values:
            try:
                module = plan_text(text_of(name, schedule={key: value}))
            except SpecError as error:
                (fault,) = error.diagnostics
                if "cannot take" in fault.message:
                    continue
                value = yaml.safe_load(re.fullmatch(r"use `(.*)`", fault.fix)[1])[key]
                module = plan_text(text_of(name, schedule={key: value}))
            for variant in module.plans[0].steps[0].all_variants:
                pinned = variant.pins[key]
                assert pinned.items() >= value.items() if isinstance(value, dict) else pinned == value
            obeyed.add(key)
    assert obeyed >= {"stages", "unroll", "tile"}


@pytest.mark.parametrize("name", KERNELS)
def test_no_schedule_that_tune_could_choose_changes_the_header(name, tmp_path):
    (spec := tmp_path / "ops.yaml").write_text(text_of(name, arch="sm_90"))
    (module,), (definition,), file = load([spec]), read_definitions(spec, Faults(), ()), TunedFile(spec)
    (plan,), header, sizes = module.plans, render(module).header, definition.kernel.typical_sizes[0]
    found = candidates(plan, plan.steps[0], sizes, HOPPER)
    for pins in (found[1], found[-1], *[{"split_k": 16}] * (name == "product")):
        file.path.write_bytes(file.with_entry(definition, HOPPER, sizes, pins))
        assert render(load([spec], warn=pytest.fail)[0]).header == header


def test_explain_tells_pinned_from_tuned_from_planned(tmp_path):
    spec = tmp_path / "ops.yaml"
    spec.write_text(text_of("product", arch="sm_80", schedule={"split_k": 2}))
    (definition,), tuned = read_definitions(spec, Faults(), ()), TunedFile(spec)
    tuned.path.write_bytes(tuned.with_entry(definition, TARGETS["sm_80"], {"M": 512, "K": 512}, {"stages": 2}))
    output = kernwright("explain", spec).output
    assert "has the epilogue: pinned\n" in output and " 2 stages: tuned\n" in output and "by the cost model" in output


@pytest.mark.parametrize("arch", TARGETS)
def test_a_large_product_has_a_plan_and_ptx_for_every_later_chip(arch):
    (plan,) = plan_text(text_of("product", arch=arch, sizes={"M": 8192, "K": 8192})).plans
    for chip in (each for each in TARGETS.values() if each >= TARGETS[arch]):
        most = HOPPER.block_shared_bytes if chip == HOPPER == TARGETS[arch] else PORTABLE_SHARED_BYTES
        assert 48 * 1024 <= max(variant.shared_bytes for _, variant in plan.on(chip).all_launches) <= most
    assert architecture_flags(plan.kernel.targets)[-1].endswith(f"code=compute_{arch[3:]}")


def test_the_only_atomics_add_integers_so_every_run_gives_the_same_bits():
    code = "".join(path.read_text() for path in (ROOT / "templates").rglob("*") if path.suffix in (".cuh", ".j2"))
    found = re.findall(r"atomic[A-Z]\w+\([^,(]+|\b(?:atom|red|[\w.]+\.reduce)\.[\w.]+", code)
    counters = {"atomicAdd(&length", "atomicAdd(shared_array<Word>"}  # A list's length, and bins of unsigned words.
    assert set(found) == counters | {"red.global.add.u32", "red.global.add.u64"}


def test_the_sources_name_no_folder_and_include_only_the_runtime_and_the_standard_library(tmp_path):
    (tmp_path / "ops.yaml").write_text(yaml.dump({"kernels": KERNELS}))
    assert kernwright("generate", tmp_path / "ops.yaml", "-o", tmp_path).exit_code == 0
    cuda, header = ((tmp_path / name).read_text() for name in ("ops.cu", "ops.h"))
    assert tmp_path.name not in cuda + header and ROOT.as_posix() not in cuda + header
    assert re.findall(r"#include (.*)", header) == ["<stddef.h>", "<stdint.h>"]
    assert [each for each in re.findall(r"#include (.*)", cuda) if "." in each] == ["<cuda_fp16.h>", "<cuda_runtime.h>"]
    assert all(flag in header for flag in ("code=sm_80", "code=sm_90a"))
