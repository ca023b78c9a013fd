"""Hopper's hazards, put into real generated kernels. The check must fail on each, and for the right reason.

Each kernel is compiled once with all the faults in it. The last two digits of M choose one, and 0 chooses none.
"""

import pytest

from kernwright.checking.reports import verdict
from support import Built, Saboteur, kernels

# One cluster takes all the tiles, each in five iterations round a pipeline of three stages.
SPEC = """
    k:
      arch: sm_90
      sizes: {M: {typical: 4096}}
      inputs: {x: "bf16[M, 320]", w: "bf16[192, 320]", r: "bf16[M, 192]"}
      outputs: {y: "bf16[M, 192]"}
      compute: y[m, n] = sum(x[m, k] * w[n, k]) * r[m, n]
      schedule: {tile: [ROWS, 192, 64], warps: WARPS, cluster: 2, stages: 3, split_k: 1}
"""
ROWS = 700

# Each is a place in the source, what goes in at its `^`, and the report. `ON` is true for that fault alone.
FAULTS = {
    "no proxy fence": ("^fence_proxy_async();\n      __syncwarp();", "if (!ON) ", "missing proxy fence"),
    "no warp barrier before a store": ("^__syncwarp();  // Every lane", "if (!ON) ", "shared-memory race"),
    "no wgmma.fence": ("^wgmma_fence();", "if (!ON) ", "missing wgmma.fence"),
    "accumulators read early": ("^wgmma_wait_group<0>();", "if (!ON) ", "register in flight"),
    "a stage released early": ("^wgmma_wait_group<1>();", "if (!ON) ", "wgmma in flight at reuse"),
    "no wait for a full stage": ("^pipeline.consumer_wait(", "if (!ON || iteration != 1) ", "read before its wait"),
    "no wait for an empty stage": ("producer_acquire(State state) const {^", " if (!ON)", "phase overrun"),
    "too many bytes": ("expect_tx(kStageBytes^)", " + 16 * ON", "wrong byte count"),
    "the peer's bytes uncounted": ("expect_tx(kStageBytes^)", " - ON * 192 * 128 / 2", "wrong byte count"),
    "the producer's parity": ("1^);  // Every consumer", " - ON", "deadlock"),
    "a state reset for each tile": ("^uint32_t spent = 0;", "if (ON) state = {};", "deadlock"),
    "the peer's consumers uncounted": ("empty.mapa(^", "ON ? rank : ", "in flight at reuse"),
    "no producer tail": ("^pipeline.producer_tail(", "if (!ON) ", "block left early"),
    "no cluster barrier": ("^publish_barriers<", "if (ON) __syncthreads(); else ", "uninitialised mbarrier"),
    "no wait for the epilogue's operand": ("^arrivals.wait(", "if (!ON) ", "read before its wait"),
    "a buffer reused by the next tile": ("if (number == 0^) cp_async", " && !ON", "copy in flight at reuse"),
    "a buffer reused by a later chunk": ("if (number >= kBuffers^) cp_async", " && !ON", "copy in flight at reuse"),
    "no wait for stores at exit": ("^cp_async_bulk_wait_group_read<0>();  //", "if (!ON) ", "copy in flight at exit"),
}
TURN_FAULTS = {
    # Its wait then passes on the lap before, and it reads a stage that is being filled again.
    "a turn not waited for": ("scheduler.first^) Roles::wait_for_turn", " && !ON", "wgmma in flight at reuse"),
    "a turn not passed": ("< tiles^) Roles::pass_turn", " && !ON", "deadlock"),
    "the other's stages not skipped": ("^state.skip(iterations);", "if (!ON) ", "deadlock"),
}
SPLIT_FAULTS = {
    "no wait for the partial sums": ("first == 0^) acquire_from", " && !ON", "shared-memory race"),
    "a patch uncounted": ("expect_tx(turns() * kTurnBytes^)", " - ON * kPatchBytes", "wrong byte count"),
    "a k-tile taken twice": ("(iteration * kSplits + place.split^)", " * !ON", "wrong"),
    **{name: FAULTS[name] for name in ("no cluster barrier", "no producer tail")},
}
SWAPPED_FAULTS = {
    name: FAULTS[name] for name in ("no proxy fence", "no wait for the epilogue's operand", "no producer tail")
}
# With these, the pipeline's own code can spell `ON` too.
ARGS_IN_PIPELINE = [
    ("^Mbarrier full, empty", "struct { int64_t M; } args; "),
    ("TmaPipeline(^Mbarrier first", "int64_t m, "),
    (": ^full(first)", "args{m}, "),
    ("Pipeline pipeline(^", "args.M, "),
]
ARGS_IN_SUMS = [
    ("^Place place;\n  int warp", "struct { int64_t M; } args; "),
    ("ClusterSums(^uint32_t room", "int64_t m, "),
    (": ^place(place)", "args{m}, "),
    ("Sums sums(^", "args.M, "),
]
ALL_FAULTS = FAULTS | TURN_FAULTS | SPLIT_FAULTS
NUMBERS = {name: number for number, name in enumerate(ALL_FAULTS, 1)}


def with_faults(faults):
    patches = ARGS_IN_PIPELINE + ARGS_IN_SUMS * (faults is SPLIT_FAULTS)
    patches += [
        (at, text.replace("ON", f"(args.M % 100 == {NUMBERS[name]})")) for name, (at, text, _) in faults.items()
    ]

    def patched(source):
        changes = []
        for place, text in patches:
            assert source.count(place.replace("^", "")) == 1, place
            changes.append((source.index(place.replace("^", "")) + place.index("^"), text))
        for at, text in sorted(changes, reverse=True):
            source = source[:at] + text + source[at:]
        return source

    return Saboteur("sm_90", patched)


def built(rows, warps, faults):
    return Built(kernels(SPEC.replace("ROWS", str(rows)).replace("WARPS", str(warps))), with_faults(faults))


BUILT = {"cooperative": built(128, 8, FAULTS), "ping-pong": built(64, 4, FAULTS | TURN_FAULTS)}


@pytest.mark.parametrize("kernel", BUILT)
def test_the_kernel_passes_with_no_fault_chosen(kernel):
    assert verdict(BUILT[kernel].check("k", M=ROWS)) == "passed"


@pytest.mark.parametrize(
    ("kernel", "name"),
    [*(("cooperative", name) for name in FAULTS), *(("ping-pong", name) for name in FAULTS | TURN_FAULTS)],
)
def test_the_fault_is_caught(kernel, name):
    (result,) = BUILT[kernel].check("k", M=ROWS + NUMBERS[name])
    assert result.status == "failed"
    assert ALL_FAULTS[name][2] in result.detail


def swapped(pins, faults):
    spec = SPEC.replace("ROWS, 192", "48, 64").replace("warps: WARPS, cluster: 2, stages: 3, split_k: 1", pins)
    return Built(kernels(spec), with_faults(faults))


# In both, a pair of blocks shares the loads of wgmma's A.
SHARING_K = swapped("cluster: [2, 1], split_k: 3", SPLIT_FAULTS)
TRANSPOSED = swapped("cluster: [2, 1], split_k: 1", SWAPPED_FAULTS)


@pytest.mark.parametrize(
    ("kernel", "name"),
    [
        *(pytest.param(SHARING_K, name, id=f"sharing K-{name}") for name in [None, *SPLIT_FAULTS]),
        *(pytest.param(TRANSPOSED, n, id=f"transposed-{n}", marks=pytest.mark.long) for n in [None, *SWAPPED_FAULTS]),
    ],
)
def test_with_swapped_operands_the_check_fails_just_when_there_is_a_fault(kernel, name):
    (result,) = kernel.check("k", M=NUMBERS.get(name, 50))
    assert result.status == ("failed" if name else "passed")
    assert not name or ALL_FAULTS[name][2] in result.detail
