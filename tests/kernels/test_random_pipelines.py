import numpy as np
import pytest
import yaml

import random_parts
import random_pipelines
from support import Built

COUNTS = {
    random_pipelines.reduction: 12,
    random_pipelines.stencil: 6,
    random_pipelines.broadcast: 3,
    random_pipelines.scan: 2,
    random_pipelines.ranking: 2,
    random_parts.parts: 4,
}
EXAMPLES = {f"{make.__name__}_{seed}": make(seed) for make, count in COUNTS.items() for seed in range(count)}
BUILT = Built(random_pipelines.spec_text(EXAMPLES))


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_random_kernel_matches_numpy(name):
    for sizes, inputs, expected in EXAMPLES[name].launches:
        got = BUILT.run(name, sizes, **inputs)
        for output, values in expected.items():
            np.testing.assert_array_equal(got[output] if len(expected) > 1 else got, values)


@pytest.mark.long
def test_operands_whose_elements_each_take_a_division_have_registers_for_their_addresses():
    Built(yaml.safe_dump({"kernels": {"k": random_pipelines.broadcast(100).kernel}})).assert_compiles_cleanly()
