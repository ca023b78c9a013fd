"""u4, i4, e2m1 and e8m0: every code and every tie, each family, and how two elements share a byte."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import yaml

from kernwright.checking.reports import verdict
from kernwright.devices.base import LaunchError
from support import Bare, Built, diagnostics, kernels, kernwright, plan_one, watchful_cpu, with_helpers

TEXT = Path(__file__).with_name("four_bits.yaml").read_text()
FAMILIES, NAMES = Built(TEXT), [*yaml.safe_load(TEXT)["kernels"]]
FORMS = {"u4": ml_dtypes.uint4, "i4": ml_dtypes.int4, "e2m1": ml_dtypes.float4_e2m1fn, "e8m0": ml_dtypes.float8_e8m0fnu}
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]  # From the OCP Microscaling Formats specification, 1.0.
SPEC = kernels("""
    widen:
      inputs: {u4: "u4[256]", i4: "i4[256]", e2m1: "e2m1[256]", e8m0: "e8m0[256]"}
      outputs: {y: "f32[4, 256]"}
      compute: |
        y[0, n] = u4[n]
        y[1, n] = i4[n]
        y[2, n] = e2m1[n]
        y[3, n] = e8m0[n]
    narrow:
      each: {T: [f32, f64, i64]}
      sizes: {N: {typical: 4096}}
      inputs: {x: "T[N]"}
      outputs: {u: "u4[N]", i: "i4[N]", f: "e2m1[N]", s: "e8m0[N]", by_cast: "f32[N]"}
      compute: |
        u[n] = x[n]
        i[n] = x[n]
        f[n] = x[n]
        s[n] = x[n]
        by_cast[n] = u4(x[n]) * 1000 + i4(x[n]) * 16 + e2m1(x[n])
    gguf:
      inputs:
        d: {type: "f16[5]", strides: [9]}
        q: {type: "u4[5, 2, 16]", strides: [36, 1, 2], align: 2}
      outputs: {y: "f32[5, 32]"}
      compute: y[b, k] = (q[b, k // 16, k % 16] - 8) * d[b]
    checkpoints:
      inputs: {rows: "u4[8, 16]", gptq: "u4[2, 8, 8]", awq: "u4[16, 1, 8]"}
      outputs: {y: "u8[3, 16, 8]"}
      ranges: {k: 16, n: 8}
      compute: |
        y[0, k, n] = rows[n, k]
        y[1, k, n] = gptq[k // 8, n, k % 8]
        y[2, k, n] = awq[k, n // 8, n % 8 // 2 + n % 2 * 4]
    odd:
      sizes: {N: {typical: 7}}
      inputs: {x: "i4[N]"}
      outputs: {y: "i4[N]"}
      compute: y[n] = -x[n]
""")
BUILT = Built(SPEC)


def in_memory(name, arguments, sizes=None, **buffers):
    """Each argument is a buffer's name and an offset in bytes. Gives the buffers' bytes afterwards."""
    placed = {key: BUILT.device.allocate(key, len(data), np.array(data, np.uint8)) for key, data in buffers.items()}
    addresses = {key: placed[buffer].address + offset for key, (buffer, offset) in arguments.items()}
    BUILT.library.run(BUILT.plan(name).kernel, addresses | (sizes or {}), 0)
    return {key: placed[key].gather(np.arange(len(data)), 1) for key, data in buffers.items()}


def test_every_code_has_its_value():
    codes = np.arange(256, dtype=np.uint8)
    arrays = {name: (codes if name == "e8m0" else codes % 16).view(form) for name, form in FORMS.items()}
    y = BUILT.run("widen", **arrays)
    np.testing.assert_array_equal(y, [each.astype(np.float32) for each in arrays.values()])
    assert y[1, :16].tolist() == [*range(8), *range(-8, 0)]
    assert y[2, :16].tolist() == E2M1 + [-each for each in E2M1] and np.signbit(y[2, 8])
    assert y[3, :255].tolist() == [2.0**n for n in range(-127, 128)] and np.isnan(y[3, 255])


@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_every_tie_and_its_neighbours(source):
    centres = np.concatenate([np.arange(0, 20, 0.25), 2.0 ** np.arange(-149, 128), [np.inf]]).astype(source)
    x = np.concatenate([centres, np.nextafter(centres, 0), np.nextafter(centres, np.inf)])
    x = np.concatenate([x, -x, [np.nan]]).astype(source)
    got = BUILT.run(f"narrow_f{8 * x.itemsize}", x=x)
    x, number = x.astype(np.float64), np.nan_to_num(x.astype(np.float64).clip(-99, 99))
    np.testing.assert_array_equal(got["u"], np.rint(number).clip(0, 15))
    np.testing.assert_array_equal(got["i"], np.rint(number).clip(-8, 7))
    evens_first = np.array(E2M1[::2] + E2M1[1::2])
    nearest = evens_first[np.abs(np.abs(number).clip(max=6)[:, None] - evens_first).argmin(1)]
    np.testing.assert_array_equal(got["f"], np.copysign(nearest, number))
    if source is np.float32:  # ml_dtypes rounds a double twice.
        np.testing.assert_array_equal(got["f"], number.clip(-6, 6).astype(FORMS["e2m1"]).astype(np.float32))
    powers = 2.0 ** np.arange(-127, 128)
    np.testing.assert_array_equal(got["s"], np.where(x >= 0, powers[np.searchsorted(powers, x).clip(max=254)], np.nan))
    np.testing.assert_array_equal(got["by_cast"], got["u"] * 1000.0 + got["i"] * 16.0 + got["f"])


def test_integers_saturate_and_round_once():
    got = BUILT.run("narrow_i64", x=[-(2**40), -3, 0, 5, 2**40, 2**40 + 1])
    assert got["u"].tolist() == [0, 0, 0, 5, 15, 15] and got["i"].tolist() == [-8, -3, 0, 5, 7, 7]
    assert got["f"].tolist() == [-6, -3, 0, 4, 6, 6]
    np.testing.assert_array_equal(got["s"], [np.nan, np.nan, 2.0**-127, 8, 2.0**40, 2.0**41])


def test_the_even_element_is_in_the_low_bits_and_an_odd_end_is_filled_with_zero():
    found = in_memory("odd", {"x": ("x", 0), "y": ("y", 0)}, {"N": 3}, x=[0x21, 0x7F], y=[0xAA] * 3)
    assert found["y"].tolist() == [0xEF, 0x01, 0xAA]


def test_a_launch_counts_the_bytes_of_packed_tensors():
    arguments = {"x": ("both", 0), "y": ("both", 16)}
    in_memory("odd", arguments, {"N": 32}, both=[0] * 48)
    with pytest.raises(LaunchError, match="y overlaps x"):
        in_memory("odd", arguments, {"N": 33}, both=[0] * 48)


def test_the_fields_of_a_gguf_block_are_views_of_one_buffer():
    generator = np.random.default_rng(0)
    d, q = generator.normal(size=(5, 1)).astype(np.float16), generator.integers(0, 256, (5, 16), np.uint8)
    blocks = np.hstack([d.view(np.uint8), q]).ravel()
    y = in_memory("gguf", {"d": ("blocks", 0), "q": ("blocks", 2), "y": ("y", 0)}, blocks=blocks, y=[0] * 640)["y"]
    np.testing.assert_array_equal(y.view(np.float32).reshape(5, 32), (np.hstack([q & 15, q >> 4]) - 8.0) * d)


def test_a_checkpoints_words_need_no_repacking():
    def words(fields):
        """Eight fields to an i32, the first in the low bits."""
        return sum(each << 4 * number for number, each in enumerate(fields)).astype("<u4").ravel().view(np.uint8)

    w = np.random.default_rng(0).integers(0, 16, (16, 8))
    packed = {
        "rows": words(w.T[:, k::8] for k in range(8)),
        "gptq": words(w[k::8] for k in range(8)),
        "awq": words(w[:, n::8] for n in (0, 2, 4, 6, 1, 3, 5, 7)),
    }
    y = in_memory("checkpoints", {name: (name, 0) for name in (*packed, "y")}, y=[0] * 384, **packed)["y"]
    np.testing.assert_array_equal(y.reshape(3, 16, 8), [w] * 3)


@pytest.mark.parametrize("name", [pytest.param("narrow_f32", marks=pytest.mark.long), "odd"])
def test_check_passes_at_every_size(name):
    BUILT.assert_passes(name)


@pytest.mark.long
@pytest.mark.parametrize("name", NAMES)
def test_every_family(name):
    FAMILIES.assert_passes(name)


@pytest.mark.long
def test_every_family_compiles_cleanly():
    FAMILIES.assert_compiles_cleanly()


@pytest.mark.long
@pytest.mark.parametrize(
    ("right", "wrong"),
    [("e % 8 ? 0x7362 : 0x5140", "e % 8 ? 0x3726 : 0x1504"), ("? 0xff : 0xf)", "? 0xf : 0xf)"), (">> 6 &", ">> 5 &")],
)
def test_check_finds_a_fault(right, wrong):
    device = watchful_cpu()
    source = device.source
    device.source = lambda module: source(module).replace(right, wrong)
    assert verdict(Built(TEXT, device).check("odd_map" if "6 &" not in right else "row_sums")) == "failed"


def test_only_steps_that_could_tear_a_byte_need_the_workspace():
    direct = {name for name in NAMES if not FAMILIES.plan(name).buffers}
    assert direct >= {"odd_map", "in_place", "one_element", "column_maxima", "int4_quantiser", "mxfp4_quantiser"}
    assert direct.isdisjoint({"row_sums", "scan", "epilogue"})
    assert len(FAMILIES.plan("int4_quantiser").launches({})) == len(FAMILIES.plan("mxfp4_quantiser").launches({})) == 1


def test_run_takes_and_gives_a_value_for_each_element(tmp_path):
    (tmp_path / "spec.yaml").write_text(SPEC)
    np.savez(tmp_path / "in.npz", x=np.array([1, -8, 7], ml_dtypes.int4))
    files = tmp_path / "spec.yaml", "--in", tmp_path / "in.npz", "--out", tmp_path / "out.npz"
    assert kernwright("run", *files, "--kernel", "odd", "--device", "cpu").exit_code == 0
    y = np.load(tmp_path / "out.npz")["y"]
    assert y.dtype == np.int8 and y.tolist() == [-1, 7, -7]


@pytest.mark.parametrize(
    "statement",
    ["q[0 + n] = x[n]", "q[at[n]] = x[n]", "for n in range(4):\n    q[n] = x[n]"],
    ids=["a part", "a scatter", "a loop"],
)
def test_an_output_is_set_whole_and_the_fix_works(statement):
    spec = {"inputs": {"x": "f32[4]", "at": "i32[4]"}, "outputs": {"q": "i4[8]"}, "compute": statement}
    (found,) = diagnostics(plan_one, yaml.dump(spec))
    assert found.message == "q has four-bit elements, so a statement must set all of it"
    declaration, first, last = found.fix.split("`")[1::2]
    compute = "\n".join([first, statement.replace("q[", "q_parts["), last])
    assert plan_one(yaml.dump(spec | yaml.safe_load(declaration) | {"compute": compute})).steps


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ("i4", "f32[4]", "a scalar passed by value cannot be i4"),
        ("f32", {"type": "u4[4]", "strides": [2]}, "y has four-bit elements, so as an output it must be dense"),
        ({"type": "e8m0[]", "outside": 0}, "f32[4]", "0 does not fit e8m0"),
        ({"type": "e2m1[]", "outside": float("nan")}, "f32[4]", "nan does not fit e2m1"),
    ],
)
def test_misuse(x, y, message):
    found = diagnostics(plan_one, yaml.dump({"inputs": {"x": x}, "outputs": {"y": y}, "compute": "y[n] = x"}))
    assert [each.message for each in found] == [message]


def test_e2m1_keeps_its_halves_where_subnormals_are_flushed():
    source = """
    __global__ void widen(float *y) {
      E2M1 number;
      number.code = threadIdx.x;
      y[threadIdx.x] = float(number);
    }

    extern "C" int run(float *y) {
      widen<<<1, 8>>>(y);
      return 0;
    }
    """
    y = np.zeros(8, np.float32)
    Bare(with_helpers(source), "--use_fast_math").call("run", y)
    assert y.tolist() == E2M1
