"""Slices of one buffer: the launcher accepts just those that share no byte, and kernels keep out of the gaps."""

import random

import numpy as np
import pytest
import yaml

import random_layouts
from kernwright.checking.inputs import all_offsets
from kernwright.checking.running import infer_sizes
from kernwright.devices.cpu import CpuDevice
from kernwright.ir.targets import TARGETS
from kernwright.ptx.batch import Observer
from support import Built, kernels

MANY = [f"e{number}" for number in range(16)]
BUILT = Built(
    kernels(f"""
    pair:
      sizes: &sizes {{A: &any {{typical: 2}}, B: *any, C: *any, D: *any, E: *any, F: *any,
                     P: {{typical: 64}}, Q: {{typical: 8}}, R: *any, S: {{typical: 64}}, T: {{typical: 8}}, U: *any}}
      inputs: {{x: &x {{type: "u8[A, B, C]", strides: [P, Q, R], align: 1}}}}
      outputs: &y {{y: {{type: "u16[D, E, F]", strides: [S, T, U], align: 2}}}}
      compute: y[d, e, f] = x[0, 0, 0]
    crowded:
      sizes: *sizes
      inputs: {{x: *x, {", ".join(f"{name}: 'u8[1]'" for name in MANY)}}}
      outputs: *y
      compute: y[d, e, f] = x[0, 0, 0] + {" + ".join(f"{name}[0]" for name in MANY)}
    rotate:
      sizes: {{T: {{typical: 5}}}}
      inputs: &qk
        q: {{type: "f32[T, 4, 8]", strides: [64, 8, 1]}}
        k: {{type: "f32[T, 2, 8]", strides: [64, 8, 1]}}
      outputs: *qk
      compute: |
        q[t, h, e] = q[t, h, e] * 2
        k[t, g, e] = k[t, g, e] + 1
    """)
)
BASE = 2**30


def random_slice(generator, buffer):
    starts = [generator.randrange(extent) for extent in buffer.shape]
    ends = [generator.randint(start + 1, extent) for start, extent in zip(starts, buffer.shape, strict=True)]
    return buffer[tuple(slice(*each, generator.choice([1, 1, 2, 3])) for each in zip(starts, ends, strict=True))]


def refusal(name, x, x_layout, y, y_layout):
    kernel = BUILT.plan(name).kernel
    others = [16 * (1 + number) for number in range(len(kernel.arguments) - 2)]
    sizes = [*x_layout[0], *y_layout[0], *x_layout[1], *y_layout[1]]
    return BUILT.library.launcher(kernel).refusal([BASE + x, *others, BASE + y, *sizes, 0, 0])


@pytest.mark.parametrize("name", ["pair", "crowded"])
def test_views_are_refused_just_where_they_share_a_byte(name):
    generator, interleaved = random.Random(0), 0
    for _ in range(1500):
        shape = [generator.randint(1, 7) for _ in range(3)]
        size = 2 * int(np.prod(shape))
        x = random_slice(generator, np.arange(size).reshape(*shape[:2], -1))  # Each element is its own address.
        y = random_slice(generator, np.arange(0, size, 2).reshape(shape if generator.random() < 0.7 else shape[::-1]))
        layouts = [(each.shape, [stride // each.itemsize for stride in each.strides]) for each in (x, y)]
        reason = refusal(name, int(x.min()), layouts[0], int(y.min()), layouts[1])
        if reason and "share addresses" in reason:
            continue
        shares = bool(np.isin(x, [y, y + 1]).any())
        assert bool(reason) == shares, (reason, x, y)
        interleaved += not shares and x.min() < y.max() and y.min() < x.max()
    assert interleaved > 100


def test_the_fields_of_many_blocks_are_told_apart():
    quants, scales = ((4096, 448, 16), (448 * 18, 18, 1)), ((1, 4096 * 448, 1), (1, 9, 1))
    assert not refusal("pair", 2, quants, 0, scales)
    assert "y overlaps x" in refusal("pair", 1, quants, 0, scales)
    assert "y overlaps x" in refusal("pair", 3, quants, 0, scales)


def test_q_and_k_are_updated_in_one_buffer():
    before = np.arange(5 * 64, dtype=np.float32)
    with BUILT.device.allocate("qkv", before.nbytes, before.view(np.uint8)) as buffer:
        BUILT.library.run(BUILT.plan("rotate").kernel, {"q": buffer.address, "k": buffer.address + 128, "T": 5}, 0)
        after = buffer.gather(np.arange(before.size), 4).view(np.float32).reshape(5, 64)
    q, k, v = np.split(before.reshape(5, 64), [32, 48], axis=1)
    np.testing.assert_array_equal(after, np.hstack([q * 2, k + 1, v]))


class Touched(Observer):
    def __init__(self):
        self.bytes = {"x": set(), "y": set()}

    def accessed(self, access):
        if access.allocation:
            within = np.arange(access.size)
            moved = within < np.reshape(access.size if access.moved is None else access.moved, (-1, 1))
            places = access.offsets[:, None] + within
            self.bytes[access.allocation.name] |= set(places[np.broadcast_to(moved, places.shape)].tolist())


def with_gaps(transform):
    """Both tensors have padded rows."""
    for tensor in (transform.kernel["inputs"]["x"], transform.kernel["outputs"]["y"]):
        extents = tensor["type"].partition("[")[2][:-1].split(", ")
        strides = [" * ".join([*(f"({each} + 1)" for each in extents[n + 1 :]), "1"]) for n in range(len(extents))]
        tensor["strides"] = strides if len(extents) > 1 else [2]
    return transform


@pytest.mark.parametrize("seeds", [range(3), pytest.param(range(3, 20), marks=pytest.mark.long)])
def test_no_gap_is_read_or_written(seeds):
    makers = random_layouts.permutation, random_layouts.crop
    transforms = {f"{make.__name__}_{seed}": with_gaps(make(seed)) for make in makers for seed in seeds}
    spec = yaml.dump({"kernels": {name: each.kernel for name, each in transforms.items()}}, sort_keys=False)
    built = Built(spec, CpuDevice(TARGETS["sm_80"], lambda launch: [touched]))
    for name, transform in transforms.items():
        touched, kernel = Touched(), built.plan(name).kernel
        x = np.random.default_rng(0).integers(0, 200, transform.shape, f"u{int(transform.dtype[1:]) // 8}")
        np.testing.assert_array_equal(built.run(name, x=x), transform.oracle(x))
        for tensor in kernel.tensors:
            own = all_offsets(tensor, infer_sizes(kernel, {"x": x}, {}))
            elements = np.array(list(touched.bytes[tensor.name]), int) // x.itemsize
            assert np.isin(elements, own).all(), f"{name} touches a gap of {tensor.name}"
