"""Segmented reductions: rows that take their own stretches of one long axis."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import yaml

from kernwright.checking import live_terms
from kernwright.checking.checker import plan_jobs, run_jobs
from kernwright.checking.intervals import Interval
from kernwright.checking.reference import Reference, grid
from kernwright.kernels.segmented.variant import RowsVariant
from kernwright.ptx.batch import Observer
from support import Built, Saboteur, plan_one

SPEC, MORE_SPEC = (Path(__file__).with_name(name).read_text() for name in ("segments.yaml", "more_segments.yaml"))
BUILT, MORE = Built(SPEC), Built(MORE_SPEC)
ROWS, TERMS = 1000, 12000
GENERATOR = np.random.default_rng(0)
EVEN = np.linspace(0, TERMS, ROWS + 1).astype(int)
OFFSETS = {
    "even": EVEN,
    "one long row": np.r_[EVEN[:500] // 2, EVEN[500:] // 2 + TERMS // 2],
    "long rows side by side": np.r_[0, 1025, 2049, 4096, 5121, 9000, np.full(ROWS - 5, 9003)],
    "out of order": np.r_[9000, 100, 11000, 3000, 7000, 2**31 - 1, -(2**31), 5, EVEN[8:]],
}


def csr_inputs(first):
    column, (value, x) = GENERATOR.integers(-2, 52, TERMS), (GENERATOR.integers(-3, 4, n) for n in (TERMS, 50))
    return {"first": first, "column": column, "value": value.astype(float), "x": x}


def by_row(first, terms):
    ends = np.clip(first, 0, TERMS)
    return np.array([terms[start:stop].sum(0) for start, stop in pairwise(ends)])


def looked_up(table, ids):
    return (table[ids.clip(0, 49)].T * ((ids >= 0) & (ids < 50))).T


@pytest.mark.parametrize("first", OFFSETS.values(), ids=OFFSETS)
def test_rows_of_any_lengths_match_numpy(first):
    given = csr_inputs(first)
    terms = given["value"] * looked_up(given["x"], given["column"])
    np.testing.assert_array_equal(BUILT.run("csr", **given), by_row(first, terms))


def test_bags_match_numpy():
    first, ids = np.r_[0, 7, 7, 900, 901, 3000, 40, 75], GENERATOR.integers(-2, 52, TERMS)
    w, table = GENERATOR.integers(-3, 4, TERMS), GENERATOR.integers(-3, 4, (50, 64))
    found = BUILT.run("bags", first=first, ids=ids, w=w, table=table)
    np.testing.assert_array_equal(found, by_row(first, w[:, None] * looked_up(table, ids)))


def test_a_row_may_end_in_the_last_vector_of_an_axis_that_has_only_part_of_it():
    given = csr_inputs(np.array([1, 6, 9, 9, 23]))
    given |= {name: given[name][:23] for name in ("column", "value")}
    terms = given["value"] * looked_up(given["x"], given["column"])
    np.testing.assert_array_equal(BUILT.run("csr", **given), by_row(given["first"], terms))


def test_bags_of_an_odd_count_of_columns_match_numpy():
    layout = BUILT.plan("odd_bags").steps[0].variants[0].loop.layout
    assert layout.is_shifted
    assert layout.row_lanes * layout.column_threads > 32
    first, ids = np.r_[0, 7, 7, 390, 391, 400, 40, 75], np.arange(400) % 54 - 2
    w, table = GENERATOR.integers(-3, 4, 400), GENERATOR.integers(-3, 4, (50, 67))
    found = BUILT.run("odd_bags", first=first, ids=ids, w=w, table=table)
    np.testing.assert_array_equal(found, by_row(first, w[:, None] * looked_up(table, ids)))


class Loads(Observer):
    """The vectors of four elements of `value` that each block loads."""

    def __init__(self):
        self.by_block = {}

    def start(self, batch):
        self._blocks = batch.blocks.repeat(len(batch.live) // len(batch.blocks))

    def accessed(self, access):
        if access.allocation and access.allocation.name == "value":
            for block, offset in zip(self._blocks[access.lanes].tolist(), access.offsets.tolist(), strict=True):
                self.by_block.setdefault(block, []).append(offset // 16)


def loads_of(first):
    launches = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BUILT.device, "watch", lambda launch: launches.append(Loads()) or launches[-1:])
        BUILT.run("csr", **csr_inputs(first))
    return [own for each in launches for own in each.by_block.values()]


def test_each_row_loads_the_vectors_with_its_terms_once_and_no_other():
    first = OFFSETS["one long row"].clip(101, 11001)
    vectors = (range(start // 4, -(-stop // 4)) for start, stop in pairwise(first) if start < stop)
    assert sorted(np.concatenate(loads_of(first))) == [each for own in vectors for each in own]


def test_no_block_takes_much_of_a_row_with_half_of_the_terms():
    assert 4 * max(map(len, loads_of(OFFSETS["one long row"]))) <= TERMS / 8


FAULTS = {
    "a stop that is one late": ("terms = lesser(left, lanes", "terms = lesser(left + 1, lanes"),
    "terms of the row before": ("early = span.start -", "early = span.start - 1 -"),
    "a vector past the end of the axis": ("is_whole = room >= Room(", "is_whole = room + 1 >= Room("),
    "a start that is one late": ("return TermSpan<Term>{Term(", "return TermSpan<Term>{1 + Term("),
    "a piece that is one short": ("lesser(row.stop - chunk, kTerms)", "lesser(row.stop - chunk, kTerms - 1)"),
    "pieces of another row": ("owns_pieces &= owner_of(slot) ==", "owns_pieces |= owner_of(slot) =="),
    "an offset that is not clamped": ("int64_t(0), int64_t(args.Z))", "int64_t(-9), int64_t(args.Z))"),
}
FAULTS = {name: ("csr", change) for name, change in FAULTS.items()} | {
    "a last thread that loads nothing": ("odd_bags", ("shift > (column - columns)", "0 > (column - columns)")),
    "a warp that is left out": ("odd_bags", ("warp < kWarps; ++warp", "warp < kWarps - 1; ++warp")),
}


@pytest.mark.long
@pytest.mark.parametrize("fault", FAULTS)
def test_check_finds_a_seeded_fault(fault):
    name, change = FAULTS[fault]
    module = replace(BUILT.module, plans=(BUILT.plan(name),))
    results = run_jobs(plan_jobs(module, Saboteur("sm_80", change), module.plans, {}), workers=1)
    assert any(result.status == "failed" for result in results)


@pytest.mark.long
@pytest.mark.parametrize("name", [*yaml.safe_load(SPEC)["kernels"], *yaml.safe_load(MORE_SPEC)["kernels"]])
def test_check_passes(name):
    (BUILT if f"\n  {name}:" in SPEC else MORE).assert_passes(name)


def test_compiles_cleanly():
    BUILT.assert_compiles_cleanly()


@pytest.mark.long
def test_every_step_is_segmented():
    MORE.assert_compiles_cleanly()
    steps = [step for plan in MORE.module.plans for step in plan.steps]
    assert all(isinstance(variant, RowsVariant) for step in steps for variant in step.variants)
    assert len(steps) == len(MORE.module.plans) + 1  # The two passes of a log-sum-exp are a step each.


def test_pins_that_it_cannot_take_leave_the_step_to_the_reduce_kernel():
    text = """
        inputs: {a: "f32[4096, 4096]"}
        outputs: {y: "f32[4096]"}
        compute: y[i] = sum(where(i - 3 <= j <= i, a[i, j], 0))
        schedule: %s
    """
    for pins, is_segmented in (("{threads: 128, tile: {j: 8}}", True), ("{stages: 2}", False)):
        assert isinstance(plan_one(text % pins).steps[0].variants[0], RowsVariant) == is_segmented


PLACES = Built("""
kernels:
  least_of_each:
    arch: sm_80
    sizes: {Z: {typical: 1000000, multiple_of: 4}}
    inputs: {first: "i32[1001]", x: "f32[Z]"}
    outputs: {y: "i32[1000]"}
    ranges: {i: 1000}
    compute: y[i] = argmin(where(first[i] <= k < first[i + 1], x[k], -2))
""")


@pytest.mark.parametrize("first", OFFSETS.values(), ids=OFFSETS)
def test_a_place_is_sought_in_its_segment_and_the_first_term_outside_may_win(first):
    assert isinstance(PLACES.plan("least_of_each").steps[0].variants[0], RowsVariant)
    x, k = np.random.default_rng(1).integers(-3, 9, TERMS), np.arange(TERMS)
    expected = np.where((first[:-1, None] <= k) & (k < first[1:, None]), x, -2).argmin(1)
    np.testing.assert_array_equal(PLACES.run("least_of_each", first=first, x=x), expected)


def test_the_reference_seeks_a_place_within_its_segment_too(monkeypatch):
    searched, counts = live_terms._searched, []

    def counted(node, length, sizes, at, first, count, evaluate):
        counts.append(count.sum())
        return searched(node, length, sizes, at, first, count, evaluate)

    monkeypatch.setattr(live_terms, "_searched", counted)
    assert {each.status for each in PLACES.check("least_of_each", Z=TERMS)} == {"passed"}
    assert 0 < sum(counts) < ROWS * TERMS


def test_the_reference_is_right_for_so_many_rows_that_it_takes_one_term_of_each_at_a_time():
    rows = live_terms._TERMS_AT_ONCE
    kernel = plan_one(f"""
        inputs: {{first: "i32[{rows + 1}]", x: "f32[{rows}]"}}
        outputs: {{y: "f32[{rows}]"}}
        ranges: {{i: {rows}}}
        compute: y[i] = sum(where(first[i] <= k < first[i + 1], x[k], 0))
    """).kernel
    inputs = {"first": lambda at: Interval.exactly(at[0]), "x": lambda at: Interval.exactly(at[0] % 7.0)}
    y = Reference(kernel, {}, inputs, {}, whole=True).at("y", grid((rows,)))
    np.testing.assert_array_equal(y.low, np.arange(rows) % 7)
