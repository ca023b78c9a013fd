"""Steps with a result for each place along a row, or for each rank: `cumsum` and `argtopk`."""

from kernwright.kernels.ordered import ranking_code, scan_code
from kernwright.kernels.ordered.ranking import plan_ranking
from kernwright.kernels.ordered.scan import plan_scan
from kernwright.kernels.ordered.selection import plan_selection
from kernwright.plan.ordered import as_ranking, as_scan
from kernwright.plan.request import Request
from kernwright.plan.selections import as_selection
from kernwright.plan.steps import Variant

__all__ = ["plan", "ranking_code", "scan_code"]


def plan(request: Request) -> Variant:
    if request.pinned("stages", 1) > 1:
        raise request.refuse("stages", "a scan or a ranking loads its terms straight into registers", 1)
    if scan := as_scan(request.work):
        return plan_scan(request, scan)
    if selection := as_selection(request.work):
        return plan_selection(request, selection)
    ranking = as_ranking(request.work)
    assert ranking, "fusion leaves an indexed reduction in no other step"
    return plan_ranking(request, ranking)
