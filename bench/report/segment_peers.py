"""PyTorch's own calls for segmented sums: `embedding_bag`, and cuSPARSE's product of CSR and a vector."""

from bench.report.workloads import NotApplicableError, Workload
from kernwright.ir.expr import Call, Cast, Expr, Named, Read, Reduce, reads
from kernwright.ir.poly import Poly
from kernwright.ir.reducers import SUM
from kernwright.plan.lengths import segments_of
from kernwright.plan.passes import as_passes


def segment_call(workload: Workload, library: str) -> str | None:
    """The step's one output, from flat inputs. None if it has no segments: any other peer is written densely."""
    work, kernel, sizes = workload.plan.steps[0].work, workload.plan.kernel, workload.sizes
    passes = as_passes(work, kernel) if work.reductions else None
    if not (passes and (segments := segments_of(passes, kernel))):
        return None
    ((output, value), *others), length = passes.work.stores, segments.lengths[0]
    term, row = Poly.of(length.axes[0].name), Poly.of(segments.rows[0].name)
    bounds = [(each.bound.poly.constant, _plain(each.bound.value)) for each in length.limits]
    match [_plain(value), *others, *length.axes[1:]], bounds, library:
        case [Reduce(_, _, reducer)], [(0, Read(_, first, (start,))), (0, Read(_, same, (stop,)))], "torch":
            is_csr = reducer is SUM and first == same and (start, stop) == (row, row + 1)
        case _:
            is_csr = False
    live = _plain(length.live)
    factors = [*map(_plain, live.arguments)] if isinstance(live, Call) and live.function == "*" else [live]
    match sorted(factors, key=lambda each: len(reads(each))) if is_csr else None:
        case [Read(_, table, (_, column)) as node] if output.subscripts == (row, column) and (ids := _ids(node, term)):
            weights = f"in_{table.name}.reshape({table.shape_at(sizes)})"
            bags = f"F.embedding_bag({ids}, {weights}, in_{first.name}, mode='sum', include_last_offset=True)"
            return f"{bags}.to(torch.{output.dtype.numpy})"
        case [Read(_, values, (at,)), Read(_, x, (_,)) as node] if at == term and (ids := _ids(node, term)):
            shape = (*output.tensor.shape_at(sizes), *x.shape_at(sizes))
            parts = f"in_{first.name}, {ids}, in_{values.name}, {shape}, check_invariants=False"
            return f"torch.mv(torch.sparse_csr_tensor({parts}), in_{x.name})"
    raise NotApplicableError("no peer is written for these segments")


def _ids(node: Read, term: Poly) -> str:
    """The array that gives the first subscript, if that is just its element for each term."""
    ids = _plain(node.operands[0]) if node.data and node.subscripts[0] == Poly.of(node.data[0]) else None
    return f"in_{ids.tensor.name}" if isinstance(ids, Read) and ids.subscripts == (term,) else ""


def _plain(node: Expr) -> Expr:
    while isinstance(node, Named | Cast):
        node = node.value
    return node
