"""The bytes that a reduction with bounds needs."""

import numpy as np
import pytest

from kernwright.checking.real_lengths import real_share
from kernwright.checking.supplied import Supplied
from kernwright.planner.demand import kernel_demand
from support import plan_one


def test_a_causal_softmax_reads_half_of_its_input():
    plan = plan_one("""
        inputs: {x: "f32[1024, 1024]"}
        outputs: {y: "f32[1024, 1024]"}
        compute: y[i, j] = softmax(where(j <= i, x[i, j], -inf), j)
    """)
    demand = kernel_demand(plan, {})
    assert (demand.read_bytes, demand.written_bytes) == (pytest.approx(2**21, rel=0.01), 2**22)


def test_lengths_count_as_full_unless_they_are_supplied():
    plan = plan_one("""
        inputs: {x: "f32[4, 100, 8]", n: "i32[4]"}
        outputs: {y: "f32[4, 8]"}
        compute: y[b, d] = sum(where(k < n[b], x[b, k, d], 0))
    """)
    supplied = Supplied(found={"n": np.array([-5, 10, 30, 999])})
    assert kernel_demand(plan, {}).read_bytes == 16 + 400 * 32
    assert kernel_demand(plan, {}, real_share(plan.kernel, supplied)).read_bytes == 16 + 140 * 32


def test_bags_need_a_row_for_each_id_that_they_hold():
    plan = plan_one("""
        inputs: {first: "i32[3]", ids: "i32[1000]", table: {type: "f32[100000, 8]", outside: 0}}
        outputs: {y: "f32[2, 8]"}
        ranges: {b: 2}
        compute: y[b, d] = sum(where(first[b] <= k < first[b + 1], table[ids[k], d], 0))
    """)
    supplied = Supplied(found={"first": np.array([10, 20, 60])})
    assert kernel_demand(plan, {}).read_bytes == 12 + 1000 * 36
    assert kernel_demand(plan, {}, real_share(plan.kernel, supplied)).read_bytes == 12 + 50 * 36
