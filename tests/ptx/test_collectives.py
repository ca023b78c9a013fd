"""Atomics and votes in the executor, against Python that takes one thread at a time."""

import operator
from functools import reduce

import numpy as np
import pytest

from support import Bare

THREADS, BLOCKS, SLOTS = 96, 2, 5
TYPES = {"int": np.int32, "unsigned": np.uint32, "long long": np.int64, "unsigned long long": np.uint64}
ATOMICS = {
    "Add": (operator.add, "int", "unsigned long long"),
    "Min": (min, "int", "unsigned long long"),
    "Max": (max, "unsigned", "long long"),
    "And": (operator.and_, "unsigned"),
    "Or": (operator.or_, "unsigned long long"),
    "Xor": (operator.xor, "int"),
    "Exch": (lambda old, new: new, "int", "unsigned long long"),
    "CAS": (lambda old, new: new if old % 2**32 == new % 4 else old, "unsigned"),
    "Inc": (lambda old, most: 0 if old >= most else old + 1, "unsigned"),
    "Dec": (lambda old, most: most if old == 0 or old > most else old - 1, "unsigned"),
}
CASES = [(name, kind) for name, (_, *kinds) in ATOMICS.items() for kind in kinds]


def bits(flags):
    return sum(1 << lane for lane, flag in flags.items() if flag)


# From a lane's value and its mask's, by lane.
VOTES = {
    "__ballot_sync(mask, a > 0)": lambda a, all_: bits({n: b > 0 for n, b in all_.items()}),
    "__any_sync(mask, a == 3)": lambda a, all_: 3 in all_.values(),
    "__all_sync(mask, a != 3)": lambda a, all_: 3 not in all_.values(),
    "__uni_sync(mask, a == 3)": lambda a, all_: len({b == 3 for b in all_.values()}) == 1,
    "__match_any_sync(mask, a)": lambda a, all_: bits({n: b == a for n, b in all_.items()}),
    "__match_any_sync(mask, (long long)a << 32)": lambda a, all_: bits({n: b == a for n, b in all_.items()}),
    "__match_all_sync(mask, a / 3, &agree) + agree": lambda a, all_: (
        bits(dict.fromkeys(all_, 1)) + 1 if len({int(b / 3) for b in all_.values()}) == 1 else 0
    ),
    "__reduce_add_sync(mask, a)": lambda a, all_: sum(all_.values()),
    "__reduce_min_sync(mask, a)": lambda a, all_: min(all_.values()),
    "__reduce_max_sync(mask, unsigned(a))": lambda a, all_: max(b % 2**32 for b in all_.values()),
    "__reduce_and_sync(mask, a | 8)": lambda a, all_: reduce(operator.and_, all_.values()) | 8,
    "__reduce_xor_sync(mask, a)": lambda a, all_: reduce(operator.xor, all_.values()),
    "__brev(a)": lambda a, _: int(f"{a % 2**32:032b}"[::-1], 2),
    "__ffs(a * 8)": lambda a, _: (a * 8 & -a * 8).bit_length(),
}


def atomic_kernel(number, name, kind):
    operands = "values[g] % 4, values[g]" if name == "CAS" else "values[g]"
    return f"""
    __global__ void atomic{number}({kind} *slots, int *places, {kind} *values, {kind} *found, bool is_shared) {{
      __shared__ {kind} own[{SLOTS}];
      const int t = threadIdx.x, g = blockIdx.x * {THREADS} + t;
      if (is_shared && t < {SLOTS}) own[t] = slots[blockIdx.x * {SLOTS} + t];
      __syncthreads();
      if (places[g] >= 0) found[g] = atomic{name}((is_shared ? own : slots) + places[g], {operands});
      __syncthreads();
      if (is_shared && t < {SLOTS}) slots[blockIdx.x * {SLOTS} + t] = own[t];
    }}
    extern "C" int run{number}({kind} *slots, int *places, {kind} *values, {kind} *found, long is_shared) {{
      atomic{number}<<<{BLOCKS}, {THREADS}>>>(slots, places, values, found, is_shared);
      return 0;
    }}
    """


BARE = Bare(
    "".join(atomic_kernel(number, *case) for number, case in enumerate(CASES))
    + f"""
    __global__ void votes(const int *values, const unsigned *masks, unsigned *out) {{
      const int a = values[threadIdx.x];
      const unsigned mask = masks[threadIdx.x];
      int agree;
      out += threadIdx.x;
      out[0] = __syncthreads_count(a > 0) + 1000 * __syncthreads_or(a == 3) + 2000 * __syncthreads_and(a < 3);
      if (mask == 0) return;
      {"".join(f"out[{THREADS * n}] = {text};" for n, text in enumerate(VOTES, 1))}
    }}
    extern "C" int run_votes(int *values, unsigned *masks, unsigned *out) {{
      votes<<<1, {THREADS}>>>(values, masks, out);
      return 0;
    }}
    """
)


@pytest.mark.parametrize("is_shared", [False, True], ids=["global", "shared"])
@pytest.mark.parametrize(("name", "kind"), CASES)
def test_threads_that_name_one_address_each_take_a_turn(name, kind, is_shared):
    generator, dtype = np.random.default_rng(0), TYPES[kind]
    limits = (0, 7) if name in ("CAS", "Inc", "Dec") else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    slots, values = (generator.integers(*limits, BLOCKS * count, dtype) for count in (SLOTS, THREADS))
    places, found = generator.integers(-1, SLOTS, len(values), np.int32), np.zeros_like(values)
    left, expected = slots.copy(), found.copy()
    for thread in np.flatnonzero(places >= 0):
        at = places[thread] + is_shared * thread // THREADS * SLOTS
        expected[thread] = left[at]
        left[at] = np.uint64(ATOMICS[name][0](int(left[at]), int(values[thread])) % 2**64).astype(dtype)
    assert BARE.call(f"run{CASES.index((name, kind))}", slots, places, values, found, is_shared) == 0
    assert (slots.tolist(), found.tolist()) == (left.tolist(), expected.tolist())


@pytest.mark.parametrize("most", [2, 3])
def test_votes_of_whole_warps_of_parts_and_without_lanes_that_have_exited(most):
    values, out = (
        np.random.default_rng(1).integers(-2, most + 1, THREADS, np.int32),
        np.zeros((len(VOTES) + 1, THREADS), np.uint32),
    )
    masks = np.array(
        [2**32 - 1] * 32 + [15 << lane // 4 * 4 for lane in range(32)] + [2**32 - 1] * 7 + [0] * 25, np.uint32
    )
    BARE.call("run_votes", values, masks, out)
    assert set(out[0]) == {(values > 0).sum() + (1000 if most == 3 else 2000)}
    for thread in np.flatnonzero(masks).tolist():
        first = thread - thread % 32
        members = {n: int(values[first + n]) for n in range(32) if masks[thread] >> n & 1 and masks[first + n]}
        expected = [function(int(values[thread]), members) % 2**32 for function in VOTES.values()]
        assert dict(zip(VOTES, out[1:, thread], strict=True)) == dict(zip(VOTES, expected, strict=True))
