from pathlib import Path

import pytest

from kernwright.errors import Faults
from kernwright.ir.targets import TARGETS
from kernwright.selection import load
from kernwright.spec.files import read_definitions
from kernwright.spec.fingerprint import fingerprint
from support import kernels, kernwright

SPEC = kernels("""
    turn:
      sizes: {M: {typical: [256, 4096]}, N: 512, C: 2}
      inputs: {x: "f32[M, N]"}
      outputs: {y: "f32[N, M]"}
      compute: y[n, m] = C * x[m, n]
    blocked: {inputs: {x: "i8[2, 8, 4, 4]"}, layout: NCHW -> NCHW4c}
""")
# As the first release of the format wrote it. Every later version must read this.
TUNED = """format: 1
kernels:
  turn:
    fingerprint: sha256:8cde250a0e3430b001476cb9
    schedule:
    - when: {arch: sm_80, M: 256}
      tile: [16, 32]
    - when: {arch: sm_90, M: 4096}
      tile: [128, 64]
  blocked:
    fingerprint: sha256:36de70d86a7016cf37250843
    schedule:
    - when: {arch: sm_80}
"""


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loaded(spec=SPEC, tuned=TUNED):
    """The tile of `turn` by target and M, and the warnings."""
    Path("ops.yaml").write_text(spec)
    Path("ops.tuned.yaml").write_text(tuned) if tuned else Path("ops.tuned.yaml").unlink(missing_ok=True)
    warnings = []
    plan = load([Path("ops.yaml")], warn=warnings.append)[0].plans[0]
    chosen = {(a, m): plan.on(TARGETS[a]).launches({"M": m})[0][1] for a in ("sm_80", "sm_90") for m in (256, 4096)}
    return {key: list(variant.pins["tile"]) for key, variant in chosen.items()}, "\n".join(warnings)


def test_a_declared_temporary_is_part_of_the_meaning():
    kernel = '{outputs: {y: "f32[4]"}, temporaries: {t: {type: "%s[4]", outside: 0}}, compute: "t[i] = i; y[i] = t[i]"}'
    first, second = fingerprints(f"kernels: {{a: {kernel % 'f16'}, b: {kernel % 'f32'}}}")
    assert first != second


def fingerprints(spec):
    Path("ops.yaml").write_text(spec)
    found = [fingerprint(each) for each in read_definitions(Path("ops.yaml"), Faults(), ())]
    assert len(found) == 2
    return found


def test_each_entry_holds_for_its_own_target_and_size():
    untuned, _ = loaded(tuned=None)
    assert loaded() == (untuned | {("sm_80", 256): [16, 32], ("sm_90", 4096): [128, 64]}, "")
    assert loaded()[0] != untuned


def test_pins_outrank_the_tuned_file():
    tiles, warnings = loaded(SPEC.replace("    compute", "    schedule: {tile: [8, 8]}\n    compute"))
    assert list(tiles.values()) == [[8, 8]] * 4 and warnings == ""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("C * x[m, n]", "(C*x[m,n])  # doubled"),
        ("compute: y[n, m] = C * x[m, n]", "compute: |\n      # doubled\n      y[n, m] = C * x[m, n]"),
        ("f32[M, N]", "float32[M, 2 * 256]"),
        ("[256, 4096]}", "[256, 1024, 4096], max: 8192}"),
        ("    compute", "    precision: f32\n    arch: sm_89\n    schedule: {stages: 1}\n    compute"),
        ("NCHW -> NCHW4c", "NCHW->NCHW4c"),
    ],
)
def test_what_leaves_the_meaning_alone_keeps_the_fingerprint(old, new):
    assert old in SPEC and fingerprints(SPEC.replace(old, new)) == fingerprints(SPEC)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("C * x", "C + x"),
        ("C: 2", "C: 3"),
        ("N: 512", "N: 256"),
        ("f32[N, M]", "f16[N, M]"),
        ('"f32[M, N]"', '{type: "f32[M, N]", strides: [1, M], align: 16}'),
        ("NCHW4c", "NCHW2c"),
    ],
)
def test_a_change_of_meaning_changes_it(old, new):
    assert fingerprints(SPEC.replace(old, new)) != fingerprints(SPEC)


@pytest.mark.parametrize(
    ("spec", "tuned", "warning"),
    [
        (
            SPEC.replace("C * x", "C + x"),
            TUNED,
            "4:5: warning: the tuned schedules of turn are ignored: the kernel has",
        ),
        (SPEC, TUNED.replace("format: 1", "format: 2"), "has format 2, and this Kernwright reads format 1"),
        (SPEC, TUNED.replace("format: 1\n", ""), "needs `format`"),
        (SPEC, "<<<<<<< HEAD\n" + TUNED, "this file is ignored: not valid YAML"),
        (SPEC, "[]", "this file is ignored"),
        (SPEC, "format: 1\nkernels: {turn: 3}", "the tuned schedules of turn are ignored"),
        (SPEC, TUNED.replace("turn:", "other:"), "the spec has no kernel 'other'"),
    ],
)
def test_a_file_that_does_not_hold_is_ignored_with_a_warning(spec, tuned, warning):
    tiles, warnings = loaded(spec, tuned)
    assert warning in warnings and tiles == loaded(spec, None)[0]


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        ("[128, 64]", "[4096, 4096]", "8:7: warning: a tuned schedule of turn is ignored: cannot use tile"),
        ("[128, 64]", "[128, 128, 32]", "a transpose cannot take"),
        ("tile: [128, 64]", "future: 3", "unknown key 'future'"),
        ("M: 4096", "M: 4000", "M=4000 is not among its typical sizes"),
        ("M: 4096", "M: [1]", "is not among its typical sizes"),
    ],
)
def test_a_faulty_entry_costs_only_itself(old, new, warning):
    tiles, warnings = loaded(tuned=TUNED.replace(old, new))
    assert warning in warnings and tiles == loaded(tuned=None)[0] | {("sm_80", 256): [16, 32]}


def test_an_entry_cannot_break_a_pin_that_is_valid_alone():
    pinned = SPEC.replace("    compute", "    schedule: {stages: 4}\n    compute")
    tiles, warnings = loaded(pinned)
    assert "cannot use" in warnings and tiles == loaded(pinned, None)[0] | {("sm_80", 256): [16, 32]}


def test_a_tuned_file_given_as_a_spec_is_skipped():
    loaded()
    result = kernwright("generate", "ops.tuned.yaml", "ops.yaml")
    assert (result.exit_code, result.output) == (0, "wrote generated/ops.cu\nwrote generated/ops.h\n")
    assert kernwright("generate", "ops.tuned.yaml").output == ""
    assert kernwright("explain", "ops.tuned.yaml").exit_code == 2
