import re

import numpy as np

from kernwright.emit.render import render
from support import Built, kernels, plan_text

TWO_TILES = """
    launch:
      arch: sm_80
      sizes: {N: {typical: [4096, 1048576]}}
      inputs: {a: "f32[N]"}
      outputs: {y: "f32[N]"}
      compute: y[i] = a[i] + 1
"""


def test_two_tile_sizes_share_a_skeleton_and_a_profiler_tells_them_apart():
    built = Built(kernels(TWO_TILES))
    assert built.device.source(built.module).count("__global__") == 1
    names = [re.search(r"launch_map.*?(Tuned\d_\d+)", each.symbol)[1] for each in built.compiled.resources]
    assert sorted(names) == ["Tuned1_1024", "Tuned2_2048"]
    for count in (5000, 70001):
        a = np.arange(count, dtype=np.float32)
        np.testing.assert_array_equal(built.run("launch", a=a), a + 1)


def test_the_plainest_kernel_makes_a_short_file():
    plain = TWO_TILES.replace("[4096, 1048576]", "1048576").replace("      arch: sm_80\n", "")
    assert render(plan_text(kernels(plain))).cuda.count("\n") <= 220
