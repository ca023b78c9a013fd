"""The registry of kernel families, and which of them takes a step. No kernel's folder imports another's."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

from kernwright.ir.kernel import Kernel
from kernwright.ir.ordered import indexed
from kernwright.ir.products import is_product
from kernwright.ir.reducers import ONLINE_SUM
from kernwright.kernels import loops
from kernwright.plan.chains import ChainWork
from kernwright.plan.guards import Guard
from kernwright.plan.records import stored_records
from kernwright.plan.reductions import goes_to_gemm
from kernwright.plan.request import Replan, Request
from kernwright.plan.routing import SortWork
from kernwright.plan.sketches import Point, Sketcher
from kernwright.plan.steps import Pins, Variant
from kernwright.plan.work import Work


@dataclass(frozen=True)
class Family:
    kind: str
    description: str
    plan: Callable[[Request], Variant]
    pins: str  # As users write them.
    keys: frozenset[str]
    candidates: Callable[[Request], Iterable[Pins]] = lambda request: ()  # Other schedules that are worth timing.
    tile_sides: int = 0  # The length of a `tile` list; 0 where `tile` is a mapping.
    plans_each_target: bool = False  # If not, a target has its own plan only where its pins differ,
    may_cluster: Callable[[Work, Kernel], bool] = lambda work, kernel: False  # or where clusters turn out to help.
    # Variants to try before the general one. It gets the guard that failed, and what plans under other assumptions.
    fallbacks: Callable[[Request, Guard, Replan], Iterable[Variant]] = lambda *_: ()
    # If it gives none, the family is asked for a whole plan at each point that needs one.
    sketcher: Callable[[Request, Sequence[Point]], Sketcher | None] = lambda *_: None
    most_plans: int = 0  # Beyond those of the typical sizes, if each is slow to compile.

    def takes(self, key: str, value: Any) -> bool:
        if key == "tile" and (len(value) if isinstance(value, list) else 0) != self.tile_sides:
            return False
        return key in self.keys or key in ("stages", "unroll")


def _lazy(path: str) -> Callable[..., Any]:
    """A function of a kernel's, imported when it is first called, since most specs need one family."""
    module, _, name = f"{__name__}.{path}".rpartition(".")
    return lambda *arguments, **named: getattr(import_module(module), name)(*arguments, **named)


_GEMM = Family(
    "gemm", "a gemm", _lazy("gemm.plan"), "tile: [m, n, k], warps, split_k, cluster, stages and unroll",
    frozenset(["tile", "warps", "split_k", "cluster"]), _lazy("gemm.candidates"), tile_sides=3, plans_each_target=True,
    fallbacks=_lazy("gemm.fallbacks.fallbacks"), sketcher=_lazy("gemm.sketches.sketcher"),
)  # fmt: skip
_ATTENTION = Family(
    "attention", "attention", _lazy("attention.plan"), "tile: [rows, keys], warps, split_k, cluster, stages and unroll",
    frozenset(["tile", "warps", "split_k", "cluster"]), _lazy("attention.candidates"), tile_sides=2,
    plans_each_target=True, most_plans=2,
)  # fmt: skip
_TRANSPOSE = Family(
    "transpose", "a transpose", partial(_lazy("transpose.plan"), plan_map=_lazy("elementwise.maps.plan")),
    "tile: [rows, columns], threads, stages and unroll",
    frozenset(["tile", "threads"]), _lazy("transpose.candidates"), tile_sides=2,
)  # fmt: skip
_PIPELINE = Family(
    "pipeline", "a pipeline", _lazy("pipeline.plan"), "tile: {index: size}, threads, stages and unroll",
    frozenset(["tile", "threads"]), _lazy("pipeline.candidates"), may_cluster=_lazy("reduce.clusters.may_cluster"),
)  # fmt: skip
_ORDERED = Family(
    "pipeline", "a scan or a ranking", _lazy("ordered.plan"), "threads", frozenset(["threads"]),
    lambda request: ({"threads": threads} for threads in (128, 256, 512)),
    may_cluster=_lazy("ordered.scan.may_cluster"),
)  # fmt: skip
_SORT = Family("pipeline", "a sort", _lazy("sort.plan"), "none", frozenset())
_CHAIN = Family("pipeline", "a chain of stencils", _lazy("stencil.chain.plan"), "none", frozenset(), most_plans=1)
_LOOPS = Family(
    "loops", "a loop nest", loops.plan, "tile: {index: size}, register_tile, order, separate, tree, stages and unroll",
    loops.OWN_PINS | {"tile"}, loops.candidates,
)  # fmt: skip


def choose(work: Work, kernel: Kernel) -> Family:
    if work.packs(kernel):
        return _PIPELINE
    if isinstance(work, ChainWork):
        return _CHAIN
    if isinstance(work, SortWork):
        return _SORT
    if any(node.reducer is ONLINE_SUM for node in work.reductions):
        return _ATTENTION
    if indexed(*work.values):
        return _ORDERED
    if loops.wants(work, kernel):
        return _LOOPS
    wanted = kernel.kind.value if kernel.kind else None
    if work.reductions and all(goes_to_gemm(node, work.axes, kernel) for node in work.reductions):
        return _GEMM
    if work.reductions or work.adds:
        return _PIPELINE
    tiles = [schedule.pins["tile"].value for schedule in kernel.schedules if "tile" in schedule.pins]
    source = _lazy("transpose.source_of")(work, kernel)
    if not source or wanted == "pipeline":
        return _PIPELINE
    output = work.stores[0].element
    if work.scatters or stored_records(work):  # Only one that lies across its source has use for a tile.
        return _TRANSPOSE if wanted == "transpose" or _lazy("transpose.patches.recognise")(work, kernel) else _PIPELINE
    if wanted == "transpose" or source.subscripts != output.subscripts:
        return _TRANSPOSE
    # A copy, which is both a move and a map. The form of a pinned tile says which is meant.
    is_move = any(isinstance(tile, list) for tile in tiles) if tiles else source.offset != output.offset
    return _TRANSPOSE if is_move else _PIPELINE


def why_not(kind: str, work: Work) -> str:
    if isinstance(work, loops.NestWork):
        return "only a rectangular nest of parallel loops around at most one sum can leave the kind loops"
    if kind == "loops":
        return "a loop nest cannot " + ("take a `cumsum` or an `argtopk`" if indexed(*work.values) else "scatter")
    if any(node.reducer is ONLINE_SUM for node in work.reductions):
        return "its scores and their softmax are fused with both products"
    if kind == "attention":
        return "it has no softmax of one product that weighs the terms of another"
    if kind == "gemm":
        return "it has no sum of products"
    if work.reductions:
        return "it has a sum of products" if all(map(is_product, work.reductions)) else "it has a reduction"
    return "it does not move one tensor through an index map"
