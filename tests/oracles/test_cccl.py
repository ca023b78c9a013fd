"""Collectives from CUB, libcu++ and cooperative groups, which come with nvcc, run in the executor."""

import numpy as np
import pytest

from support import Bare

BARE = Bare(
    """
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_radix_rank.cuh>
#include <cuda/atomic>
#include <cuda/bit>

namespace cg = cooperative_groups;

__global__ void histogram(const unsigned *x, unsigned *y) {
  using Histogram = cub::BlockHistogram<unsigned, 128, 2, 16, cub::BLOCK_HISTO_ATOMIC>;
  __shared__ Histogram::TempStorage storage;
  __shared__ unsigned counts[16];
  unsigned items[2] = {x[threadIdx.x] % 16, x[128 + threadIdx.x] % 16};
  Histogram(storage).Histogram(items, counts);
  __syncthreads();
  using Total = cuda::atomic_ref<unsigned, cuda::thread_scope_device>;
  if (threadIdx.x < 16) Total(y[threadIdx.x]) += counts[threadIdx.x];
}

__global__ void rank(const unsigned *x, unsigned *y) {
  using Rank = cub::BlockRadixRankMatch<128, 5, false>;
  __shared__ Rank::TempStorage storage;
  unsigned keys[1] = {x[threadIdx.x]};
  int ranks[1];
  Rank(storage).RankKeys(keys, ranks, cub::BFEDigitExtractor<unsigned>(3, 5));
  y[threadIdx.x] = ranks[0];
}

__global__ void groups(const unsigned *x, unsigned *y) {
  const unsigned own = x[threadIdx.x];
  const auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  const auto equals = cg::labeled_partition(warp, own % 3);
  const auto eight = cg::tiled_partition<8>(warp);
  y += threadIdx.x;
  y[0] = equals.thread_rank();
  y[128] = cg::reduce(equals, own, cg::greater<unsigned>());
  y[256] = eight.any(own % 8 == 0) + 2 * eight.all(own % 8 != 1);
  y[384] = cuda::std::bit_width(own >> own % 32);
  y[512] = cuda::bitmask<unsigned>(own % 16, own / 16 % 16);
  y[640] = cuda::bit_reverse(own);
  if (own % 2) y[768] = cg::coalesced_threads().size();
}

// Each block stores to the next, and reads the one before.
__global__ __cluster_dims__(4) void ring(const unsigned *x, unsigned *y) {
  __shared__ uint2 pairs[32];
  const auto cluster = cg::this_cluster();
  const int rank = cluster.block_rank(), i = blockIdx.x * 32 + threadIdx.x;
  cluster.sync();
  cluster.map_shared_rank(pairs, (rank + 1) % 4)[threadIdx.x] = {x[i], 1};
  cluster.sync();
  const uint2 pair = cluster.map_shared_rank(pairs, (rank + 3) % 4)[31 - threadIdx.x];
  cluster.barrier_arrive();
  y[i] = pair.x + pair.y;
  cluster.barrier_wait();
}

extern "C" int run_histogram(unsigned *x, unsigned *y) { histogram<<<3, 128>>>(x, y); return 0; }
extern "C" int run_rank(unsigned *x, unsigned *y) { rank<<<1, 128>>>(x, y); return 0; }
extern "C" int run_groups(unsigned *x, unsigned *y) { groups<<<1, 128>>>(x, y); return 0; }
extern "C" int run_ring(unsigned *x, unsigned *y) { ring<<<8, 32>>>(x, y); return 0; }
""",
    "-DNDEBUG",
    arch="sm_90",
)
X = np.random.default_rng(0).integers(0, 2**32, 256, np.uint32)


def result(name, *shape):
    y = np.zeros(shape, np.uint32)
    assert BARE.call(f"run_{name}", X, y) == 0
    return y


def test_a_histogram_in_shared_memory_that_blocks_add_up():
    np.testing.assert_array_equal(result("histogram", 16), 3 * np.bincount(X % 16))


def test_ranking_by_ballots():
    np.testing.assert_array_equal(result("rank", 128), np.argsort(np.argsort(X[:128] >> 3 & 31, kind="stable")))


def test_parts_of_a_warp_and_bits():
    y, x = result("groups", 7, 128), X[:128].tolist()
    for thread, own in enumerate(x):
        warp, eight = x[thread // 32 * 32 :][:32], x[thread // 8 * 8 :][:8]
        assert y[:, thread].tolist() == [
            sum(each % 3 == own % 3 for each in warp[: thread % 32]),
            max(each for each in warp if each % 3 == own % 3),
            any(each % 8 == 0 for each in eight) + 2 * all(each % 8 != 1 for each in eight),
            (own >> own % 32).bit_length(),
            2 ** (own // 16 % 16) - 1 << own % 16,
            int(f"{own:032b}"[::-1], 2),
            own % 2 * sum(each % 2 for each in warp),
        ]


def test_generic_pointers_to_other_blocks():
    np.testing.assert_array_equal(result("ring", 2, 4, 32), np.roll(X.reshape(2, 4, 32), 2, axis=1)[..., ::-1] + 1)


@pytest.mark.parametrize(
    "form",
    ["atom.shared.add", "vote.sync.ballot", "fence.sc", "match.any", "redux.sync.max", "activemask", "%lanemask_lt",
     "bfind", "bmsk", "brev", "mapa.u64", "barrier.cluster.arrive;"],
)  # fmt: skip
def test_the_instruction_is_among_them(form):
    assert form in BARE.compiled.ptx
