import numpy as np
import pytest

from kernwright.devices.base import LaunchError
from kernwright.ptx.parser import Module
from kernwright.ptx.steering import is_steered_by_data
from support import Built, Saboteur, kernels

START = """.entry k(.param .u64 p) { .reg .b32 %r<4>; .reg .b64 %rd<2>; .reg .pred %p<2>;
ld.param.u64 %rd0, [p]; ld.global.u32 %r0, [%rd0]; setp.eq.u32 %p0, %r0, 0; mov.u32 %r1, %tid.x;
"""
STEERED = [
    "@%p0 bra end",
    "@%p0 st.global.u32 [%rd0], %r1",
    "st.shared.u32 [%r0], %r1",
    "@%p0 mov.u32 %r1, 4; ld.shared.u32 %r2, [%r1]",
    "shfl.sync.idx.b32 %r2, %r0, 0, 31, -1; bar.sync %r2",
    "add.cc.u32 %r2, %r0, 1; addc.u32 %r3, 0, 0; ld.shared.u32 %r2, [%r3]",
    "cp.async.ca.shared.global [%r1], [%rd0], 4, %r0",
    "cp.async.bulk.prefetch.tensor.1d.L2.global [%rd0, {%r0}]",
    "atom.shared.add.u32 %r2, [%r1], 1; st.shared.u32 [%r2], 0",
    "bar.red.or.pred %p1, 0, %p0; @%p1 ret",
]
NOT_STEERED = [
    "selp.u32 %r2, %r0, 1, %p0; st.global.u32 [%rd0], %r2",
    "red.shared.add.u32 [%r1], %r0",
    "setp.eq.u32 %p1, %r1, 0; @%p1 bra end; bar.sync %r1",
]


@pytest.mark.parametrize("text", STEERED + NOT_STEERED)
def test_whether_a_loaded_value_steers(text):
    assert is_steered_by_data(Module(f"{START}{text};\nend: ret; }}").entry("k")) == (text in STEERED)


STORE = "store_vector<Access<float"
RACE = "if (y_out[0] == 8) *(volatile float *)args.y = block; "


def test_a_race_that_only_later_data_brings_about_is_found():
    spec = 'k: {inputs: {x: "f32[4096]"}, outputs: {y: "f32[4096]"}, compute: "y[i] = x[i] + 1"}'
    built = Built(kernels(spec), Saboteur("sm_80", (STORE, RACE + STORE)))
    np.testing.assert_array_equal(built.run("k", x=np.zeros(4096)), 1)
    with pytest.raises(LaunchError, match="race"):
        built.run("k", x=np.full(4096, 7))
