"""The stable sort of a grouped product's rows by expert. Each block finds one expert's, and waits for no other."""

from dataclasses import dataclass

from kernwright.ir.expr import Axis
from kernwright.ir.poly import ONE, ZERO, apply
from kernwright.ir.targets import Target
from kernwright.ir.tensor import Sizes
from kernwright.plan.costs import Costs, Limit
from kernwright.plan.request import Request
from kernwright.plan.routing import EXPERT, Routing, SortWork
from kernwright.plan.steps import Effort, Variant
from kernwright.plan.tiling import Group, Side, Tiling
from kernwright.plan.transfer import Epilogue
from kernwright.plan.work import Work
from kernwright.tiles import rates
from kernwright.tiles.costs import in_microseconds

_THREADS = 512
_BATCH = 8  # Rows whose experts a thread loads at once.
_PASSES = 2
_INSTRUCTIONS = 12  # For a row, in each pass.


@dataclass(frozen=True, kw_only=True)
class SortVariant(Variant):
    template = "sort/sort.cu.j2"

    routing: Routing

    @property
    def rereads(self) -> float:
        return _PASSES

    def effort(self, work: Work, sizes: Sizes) -> Effort:
        rows = self.tiling.terms_at(sizes)
        return Effort(rows * 4e-7 + self.threads * 2e-6, rows / self.threads * 5e-4)


def plan(request: Request) -> SortVariant:
    assert isinstance(request.work, SortWork)
    routing = request.work.routing
    is_needed = apply("min", apply("max", routing.rows - routing.few, ZERO), ONE)
    experts = Side(Group("expert", (Axis(EXPERT, routing.experts * is_needed),)), 1)
    return SortVariant(
        tiling=Tiling((experts,), rows := Side(Group("row", routing.axes), _THREADS * _BATCH)),
        threads=_THREADS,
        stages=1,
        stage_bytes=0,
        unroll=True,
        staged=(),
        epilogue=Epilogue(1, (), ()),
        routing=routing,
        costs=_costs,
        pins={},
        reasons=(f"a stable sort of the rows {rows.group} by expert, with a block for each expert",),
    )


def _costs(target: Target) -> Costs:
    latency, issuing = rates.of(target).latency, _THREADS * _BATCH * _INSTRUCTIONS / rates.LANES
    return in_microseconds(target, 0, [Limit(target.sms, latency, _PASSES * (latency + issuing))])
