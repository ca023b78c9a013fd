"""Maps over pixels: short last axes as fields, small integers converted in words, and resampling."""

from pathlib import Path

import numpy as np
import pytest
import yaml

from kernwright.checking.reports import verdict
from support import Built, plan_one, watchful_cpu

TEXT = Path(__file__).with_name("image_maps.yaml").read_text()
KERNELS = yaml.safe_load(TEXT)["kernels"]
BUILT = Built(TEXT)
QUICK = Built(yaml.dump({"kernels": {name: KERNELS[name] for name in ("nv12", "yuyv")}}, sort_keys=False))


def test_fields_of_two_pixels_are_right():
    QUICK.assert_passes("yuyv")


@pytest.mark.long
@pytest.mark.parametrize("name", KERNELS)
def test_check_passes(name):
    BUILT.assert_passes(name)


@pytest.mark.long
@pytest.mark.parametrize(("right", "wrong"), [("0x7650 + e % 4", "0x7650 + e % 2"), ("whole(e + 1), b", "whole(e), b")])
def test_check_finds_a_fault_in_a_conversion(right, wrong):
    device = watchful_cpu()
    source = device.source
    device.source = lambda module: source(module).replace(right, wrong)
    spec = {"kernels": {"bayer": KERNELS["bayer"] | {"inputs": {"raw": "i8[10, 96]"}}}}
    assert verdict(Built(yaml.dump(spec), device).check("bayer")) == "failed"


@pytest.mark.parametrize("name", ["nv12", "nv12_of_any_width", "yuyv", "bayer", "blend_in_place", "matte"])
def test_every_access_is_wide(name):
    variant = BUILT.plan(name).steps[0].variants[0]
    assert {access.width * access.dtype.bytes for access in variant.streamed} == {16}


def test_a_resize_works_out_each_pixels_taps_once():
    for name in ("resize_to_planes", "resize_pixels"):
        assert len(BUILT.plan(name).steps[0].variants[0].epilogue.stores) == 3


def test_groups_of_channels_are_reduced_in_wide_accesses():
    launches = BUILT.plan("group_norm").launches({"B": 2, "P": 1100})
    large = launches[0], launches[-1]
    widths = {access.width for _, each in large for access in each.streamed if access.element.tensor.name in "xy"}
    assert len(launches) == 3 and widths == {8}


@pytest.mark.long
@pytest.mark.parametrize("pixels", [256, 1100])
def test_a_variance_from_one_read_keeps_its_digits_far_from_zero(pixels):
    x = (1000 + np.random.default_rng(0).normal(size=(2, pixels, 4, 10))).astype(np.float16).astype(float)
    x[:, 0] -= 30
    wanted = (x - x.mean((1, 3), keepdims=True)) / np.sqrt(x.var((1, 3), keepdims=True) + 1e-5)
    np.testing.assert_allclose(BUILT.run("group_norm", x=x, gain=np.ones((4, 10))), wanted, rtol=1e-3, atol=1e-3)


def test_what_an_image_shares_is_loaded_once():
    ((_, variant),) = BUILT.plan("scaled_images").launches({"B": 8, "P": 16385})
    assert [access.name for access in variant.epilogue.loads if access.varies_with(variant.ring_side.group)] == ["x"]


def test_chroma_is_shared_by_four_pixels():
    generator = np.random.default_rng(0)
    luma, chroma = generator.integers(0, 256, (6, 48)), generator.integers(0, 256, (3, 24, 2))
    u, v = (chroma.repeat(2, 0).repeat(2, 1) - 128).transpose(2, 0, 1)
    wanted = np.dstack([1.164 * (luma - 16) + 1.596 * v, luma, 1.164 * (luma - 16) + 2.017 * u]).clip(0, 255)
    assert np.abs(QUICK.run("nv12", luma=luma, chroma=chroma) - wanted).max() <= 0.501


def test_no_record_is_loaded_past_a_tensors_end():
    plan = plan_one("""
        inputs: {x: "u8[127]"}
        outputs: {y: "u8[64, 2]"}
        compute: |
          y[n, 0] = x[2 * n]
          y[n, 1] = 0
    """)
    assert [access.width for access in plan.steps[0].variants[0].epilogue.loads] == [1]


def test_a_pinned_tile_keeps_its_index():
    spec = KERNELS["matte"] | {"schedule": {"tile": {"c": 2048}}}
    assert plan_one(yaml.dump(spec)).steps[0].variants[0].pins["tile"] == {"c": 2048}


@pytest.mark.parametrize(("width", "is_shifted"), [(1001, True), (991, False)])
def test_padded_pixels_are_shifted_unless_a_read_leaves_the_image(width, is_shifted):
    plan = plan_one(f"""
        inputs: {{x: {{type: "u8[3, {width}, 3]", outside: 7}}}}
        outputs: {{y: "u8[3, 992, 2]"}}
        ranges: {{j: 992}}
        compute: |
          y[i, j, 0] = x[i, j, 0] - x[i, j, 1]
          y[i, j, 1] = x[i, j, 2] - x[i, j, 1]
    """)
    assert any(each.access.is_shifted for each in getattr(plan.steps[0].variants[0], "loaded", ())) == is_shifted
