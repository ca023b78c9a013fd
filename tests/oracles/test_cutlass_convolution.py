"""CUTLASS's sm_90 convolution, with its own host code, is the oracle of TMA's im2col mode."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from support import Bare, correlated, small_integers

pytestmark = pytest.mark.long

ROOT = Path(find_spec("cutlass_library").origin).parent / "source"
SOURCE = """
#include <cute/tensor.hpp>
#include <cutlass/cutlass.h>
#include <cutlass/kernel_hardware_info.hpp>
#include <cutlass/conv/convolution.h>
#include <cutlass/conv/convnd_problem_shape.hpp>
#include <cutlass/conv/dispatch_policy.hpp>
#include <cutlass/conv/collective/collective_builder.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/conv/device/conv_universal_adapter.hpp>
#include <cutlass/conv/kernel/conv_universal.hpp>

using namespace cute;
namespace cc = cutlass::conv;
namespace ce = cutlass::epilogue;
using cutlass::arch::OpClassTensorOp, cutlass::arch::Sm90;
using T = cutlass::half_t;
using Order = cutlass::layout::ORDER;
using Block = Shape<_64, _64, Shape<_64>>;
using Cluster = Shape<_1, _2, _1>;

using Epilogue = ce::collective::CollectiveBuilder<Sm90, OpClassTensorOp, Block, Cluster,
    ce::collective::EpilogueTileAuto, float, float, T, Order, 8, T, Order, 8, ce::TmaWarpSpecialized>::CollectiveOp;
using Loop = cc::collective::CollectiveBuilder<Sm90, OpClassTensorOp, cc::Operator::kFprop, T, Order, 8, T, Order, 8,
    float, Block, Cluster, cc::collective::StageCount<4>, cc::collective::KernelScheduleAuto>::CollectiveOp;
constexpr int kAxes = Loop::DispatchPolicy::NumSpatialDimensions;
using Problem = cc::ConvProblemShape<cc::Operator::kFprop, kAxes>;
using Convolution = cc::device::ConvUniversalAdapter<cc::kernel::ConvUniversal<Problem, Loop, Epilogue>>;

template <typename Array>
Array take(const int *&numbers) {
  Array found;
  for (auto &each : found) each = *numbers++;
  return found;
}

// `numbers` has the shapes of x and w, the padding before and after, the strides and the dilations.
extern "C" int convolve(T *x, T *w, T *y, const int *numbers) {
  const auto image = take<Problem::TensorExtent>(numbers), filter = take<Problem::TensorExtent>(numbers);
  const auto before = take<Problem::ShapePadding>(numbers), after = take<Problem::ShapePadding>(numbers);
  const auto steps = take<Problem::TraversalStride>(numbers), dilations = take<Problem::ShapeDilation>(numbers);
  const Problem problem(cc::Mode::kCrossCorrelation, image, filter, before, after, steps, dilations, 1);
  Convolution::ConvKernel::StrideD stride{};
  for_each(make_seq<kAxes + 1>{}, [&](auto axis) { get<0, axis>(stride) = problem.stride_C[kAxes - axis]; });
  const Convolution::Arguments arguments{problem, {x, w}, {{1.0f, 0.0f}, y, stride, y, stride}};
  return int(Convolution().run(arguments));
}
"""
ORDERS = {1: "TensorNWC", 2: "TensorNHWC", 3: "TensorNDHWC"}


@cache
def built(axes):
    flags = f"-I{ROOT}/include", f"-I{ROOT}/tools/util/include", "--expt-relaxed-constexpr", "-DNDEBUG"
    return Bare(SOURCE.replace("ORDER", ORDERS[axes]), *flags, arch="sm_90")


@pytest.mark.parametrize(
    ("image", "filters", "before", "after", "steps", "dilations"),
    [
        ((2, 8, 8, 64), (128, 3, 3, 64), (1, 1), (1, 1), (1, 1), (1, 1)),
        ((3, 9, 11, 24), (72, 3, 2, 24), (0, 0), (0, 0), (1, 1), (1, 1)),
        ((3, 14, 17, 72), (128, 2, 3, 72), (3, 1), (0, 2), (2, 3), (3, 2)),
        ((2, 14, 14, 64), (128, 1, 1, 64), (0, 0), (0, 0), (2, 2), (1, 1)),
        ((3, 150, 40), (128, 5, 40), (200,), (3,), (2,), (70,)),
        ((2, 5, 8, 7, 32), (128, 2, 3, 2, 32), (1, 0, 2), (0, 1, 1), (1, 2, 3), (2, 1, 3)),
    ],
)
def test_convolution(image, filters, before, after, steps, dilations):
    x, w, library = small_integers(*image), small_integers(*filters, seed=1), built(len(steps))
    expected = correlated(x, w, before, after, steps, dilations).astype(np.float16)
    y, numbers = np.zeros(expected.shape, np.float16), np.int32([*image, *filters, *before, *after, *steps, *dilations])
    assert library.call("convolve", x.astype(np.float16), w.astype(np.float16), y, numbers.ctypes.data) == 0
    np.testing.assert_array_equal(y, expected)
    assert "im2col.mbarrier::complete_tx::bytes.multicast::cluster" in library.compiled.ptx
