"""Random statements on parts of tensors mean the same once fused. The steps are interpreted, so nothing is compiled."""

import numpy as np
import pytest

from kernwright.checking.intervals import Interval
from kernwright.checking.reference import Reference, grid
from kernwright.errors import Faults
from kernwright.fusion.inlining import fuse
from kernwright.ir.expr import Named, position, rewrite
from kernwright.ir.tensor import Scattered
from kernwright.spec.files import read_definitions
from random_parts import parts
from random_pipelines import spec_text


def interpreted(kernel, sizes, inputs):
    """Each step reads all old values before it writes. The workspace starts as NaN."""
    works, buffers = fuse(kernel, pairs=True)
    memory = {each.tensor.name: np.full(each.tensor.shape_at(sizes), np.nan) for each in buffers}
    memory |= {"y": np.zeros(kernel.outputs[0].shape_at(sizes))} | {name: each.copy() for name, each in inputs.items()}
    reference = Reference(kernel, sizes, {}, {}, whole=False, keeps_bits=False)

    def run(work, old):
        shape = tuple(axis.extent.evaluate(sizes) for axis in work.axes)
        sources = {name: lambda at, own=own: Interval.exactly(np.atleast_1d(own[at])) for name, own in old.items()}

        def value(node):
            plain = rewrite(node, lambda each: each.value if isinstance(each, Named) else each)
            low, high = reference.evaluate(plain, sources, dict(zip(dict(work.axes), grid(shape), strict=True)))
            return np.broadcast_to(np.rint((low + high) / 2), shape or 1)

        for element, stored in work.stores:
            array = memory[element.tensor.name]
            at = [value(position(each)).astype(int) for each in element.subscripts[: array.ndim]]
            is_inside = np.all([(own >= 0) & (own < n) for own, n in zip(at, array.shape, strict=True)], axis=0)
            assert isinstance(element.tensor, Scattered) or is_inside.all()
            places = tuple(each[is_inside] for each in at)
            if work.adds:
                np.add.at(array, places, value(stored)[is_inside])
            else:
                array[places] = value(stored)[is_inside]

    for work in works:
        run(work, {name: each.copy() for name, each in memory.items()})
    return memory["y"]


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 1500), marks=pytest.mark.long)], ids=str)
def test_fusion_keeps_the_meaning(seeds, tmp_path):
    for seed in seeds:
        example = parts(seed)
        (path := tmp_path / "spec.yaml").write_text(spec_text({"k": example}))
        (definition,) = read_definitions(path, Faults(), ())
        for sizes, inputs, expected in example.launches:
            got = interpreted(definition.kernel, sizes, inputs)
            np.testing.assert_array_equal(got, expected["y"], f"{seed} at {sizes}:\n{example.kernel['compute']}")
