import pytest

from kernwright.ir.targets import TARGETS
from kernwright.planner.estimates import estimated_us
from kernwright.planner.overview import overview
from support import plan_one

H100 = TARGETS["sm_90"]
SCALE = 'sizes: {N: {typical: 1048576}}\ninputs: {x: "f32[N]"}\noutputs: {y: "f32[N]"}\ncompute: '
PRODUCT = """
    sizes: {M: {typical: 8192}}
    inputs: {x: "bf16[M, 8192]", w: "bf16[8192, 8192]"}
    outputs: {y: "bf16[M, 8192]"}
    compute: y[m, n] = sum(x[m, k] * w[n, k])
"""


def test_a_large_map_takes_the_time_of_its_bytes():
    assert estimated_us(plan_one(SCALE + "y[i] = 2 * x[i]"), {"N": 2**30}, H100) == pytest.approx(2**33 / 2.7e6, 0.1)


def test_a_product_takes_the_time_of_its_flops_or_of_its_weights():
    plan = plan_one(PRODUCT)
    assert estimated_us(plan, {"M": 8192}, H100) == pytest.approx(2 * 8192**3 / 760e6, 0.1)  # What an H100 sustains.
    assert estimated_us(plan, {"M": 1}, H100) == pytest.approx(5 + 2 * 8192**2 / 3.0e6, 0.1)


def test_explain_says_that_it_is_no_timing_and_follows_only_so_many_launches():
    assert "not timed: " in overview(plan_one(SCALE + "y[i] = 2 * x[i]"), {"N": 4096})[-1]
    steps = plan_one("""
        sizes: {T: {typical: 8}}
        inputs: {a: "f32[65536]"}
        outputs: {a: "f32[65536]"}
        compute: |
          for t in range(T):
            a[i] = a[65535 - i] + 1
    """)
    assert estimated_us(steps, {"T": 20}, H100) == pytest.approx(2 * estimated_us(steps, {"T": 10}, H100))
    assert not any("estimated" in line for line in overview(steps, {"T": 4096}))
