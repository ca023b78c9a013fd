"""CUTLASS's warp-specialised sm_90 GEMMs, with their own host code, run in the executor.

Those that load by TMA have dependent launches, and only their producers wait for the previous kernel.
"""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from kernwright.ptx.faults import KernelFault
from kernwright.ptx.hazards import Hazards
from support import Bare, small_integers

HEADERS = Path(find_spec("cutlass_library").origin).parent / "source/include"
SOURCE = """
#include <cutlass/cutlass.h>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

using namespace cute;
namespace ce = cutlass::epilogue;
namespace cg = cutlass::gemm;
using cutlass::arch::OpClassTensorOp, cutlass::arch::Sm90, cutlass::layout::ColumnMajor, cutlass::layout::RowMajor;
CHOICES

using Tail = ce::collective::CollectiveBuilder<Sm90, OpClassTensorOp, Block, Cluster, ce::collective::EpilogueTileAuto,
    float, float, T, LayoutC, 8, T, LayoutC, 8, TailSchedule>::CollectiveOp;
using Loop = cg::collective::CollectiveBuilder<Sm90, OpClassTensorOp, T, LayoutA, 8, T, LayoutB, 8, float, Block,
    Cluster, cg::collective::StageCountAutoCarveout<sizeof(Tail::SharedStorage)>, Schedule>::CollectiveOp;
using Gemm = cg::device::GemmUniversalAdapter<cg::kernel::GemmUniversal<Shape<int, int, int, int>, Loop, Tail>>;

template <typename Stride>
Stride packed(int first, int second) {
  Stride stride{};
  if constexpr (is_static_v<decltype(get<0>(stride))>) get<1>(stride) = first;
  else get<0>(stride) = second;
  return stride;
}

extern "C" int multiply(T *a, T *b, T *c, T *d, long m, long n, long k, long sms, long is_dependent) {
  using Kernel = Gemm::GemmKernel;
  const auto stride = packed<Kernel::StrideC>(m, n);
  Gemm::Arguments arguments{cg::GemmUniversalMode::kGemm, {int(m), int(n), int(k), 1},
      {a, packed<Kernel::StrideA>(m, k), b, packed<Kernel::StrideB>(n, k)}, {{2.0f, 3.0f}, c, stride, d, stride}};
  arguments.hw_info.sm_count = sms;
  return int(Gemm().run(arguments, nullptr, nullptr, nullptr, /*launch_with_pdl=*/is_dependent));
}
"""
CHOICES = {
    "cooperative": """
        using T = cutlass::half_t; using Block = Shape<_128, _256, _64>; using Cluster = Shape<_2, _1, _1>;
        using LayoutA = RowMajor; using LayoutB = ColumnMajor; using LayoutC = RowMajor;
        using Schedule = cg::KernelTmaWarpSpecializedCooperative;
        using TailSchedule = ce::TmaWarpSpecializedCooperative;""",
    "ping-pong": """
        using T = cutlass::bfloat16_t; using Block = Shape<_64, _128, _64>; using Cluster = Shape<_1, _2, _1>;
        using LayoutA = ColumnMajor; using LayoutB = RowMajor; using LayoutC = ColumnMajor;
        using Schedule = cg::KernelTmaWarpSpecializedPingpong; using TailSchedule = ce::TmaWarpSpecialized;""",
}


# A warpgroup fills the stages by cp.async, and arrives at their barriers by cp.async.mbarrier.arrive.
BY_CP_ASYNC = """
    using T = cutlass::half_t; using Block = Shape<_64, _64, _64>; using Cluster = Shape<_1, _1, _1>;
    using LayoutA = RowMajor; using LayoutB = ColumnMajor; using LayoutC = RowMajor;
    using Schedule = cg::KernelCpAsyncWarpSpecialized; using TailSchedule = ce::NoSmemWarpSpecialized;"""


@cache
def built(name):
    flags = f"-I{HEADERS}", "--expt-relaxed-constexpr", "-DNDEBUG", "-DCUTLASS_ENABLE_GDC_FOR_SM90"
    return Bare(SOURCE.replace("CHOICES", CHOICES.get(name, BY_CP_ASYNC)), *flags, arch="sm_90")


@pytest.mark.parametrize("name", CHOICES)
@pytest.mark.parametrize(("m", "n", "k", "sms"), [(256, 256, 64, 132), (520, 392, 328, 2), (384, 264, 704, 4)])
def test_product(name, m, n, k, sms):
    """Few SMs make several waves, with a count of stages that is no multiple of the ring's."""
    dtype, order = (np.float16, "C") if name == "cooperative" else (ml_dtypes.bfloat16, "F")
    a, b, c = small_integers(m, k), small_integers(n, k, seed=1), small_integers(m, n, seed=2)
    operands = [each.astype(dtype).ravel(order) for each in (a, b, c, 0 * c)]
    assert built(name).call("multiply", *operands, m, n, k, sms, True) == 0
    np.testing.assert_array_equal(operands[-1], (2 * a @ b.T + 3 * c).astype(dtype).ravel(order))
    stores = f"stmatrix.sync.aligned.x4{'.trans' * (order == 'F')}.m8n8"
    for form in ("multicast::cluster", "setmaxnreg", "griddepcontrol.wait", stores):
        assert form in built(name).compiled.ptx


def test_product_by_cp_async():
    """CUTLASS has wgmma read what cp.async wrote with no proxy fence between, though the PTX manual asks for one.

    With that put in after each wait, its barriers must leave no other hazard.
    """
    m, n, k = 72, 64, 1224
    a, b, c = small_integers(m, k), small_integers(n, k, seed=1), small_integers(m, n, seed=2)
    operands = [each.astype(np.float16).ravel() for each in (a, b, c, 0 * c)]
    assert "cp.async.mbarrier.arrive" in built("by cp.async").compiled.ptx
    with pytest.raises(KernelFault, match="missing proxy fence"):
        built("by cp.async").call("multiply", *operands, m, n, k, 1, False)
    assert built("by cp.async").call("multiply", *operands, m, n, k, 1, False, observers=[Fenced()]) == 0
    np.testing.assert_array_equal(operands[-1], (2 * a @ b.T + 3 * c).astype(np.float16).ravel())


class Fenced(Hazards):
    def passed(self, signal):
        super().passed(signal)
        self.fenced_proxy(signal.lanes)
