"""Renders the report's records as the tables and the chart of docs/performance.md."""

import re
from collections import Counter
from html import escape
from math import log2
from statistics import geometric_mean, median
from typing import Any

Results = dict[str, dict[str, dict[str, Any]]]  # One device's: by workload, then by subject.

CHECKS = ("smoke", "repeat", "check", "executor", "sanitizer")
ATTENTION_PEERS = ("SDPA cuDNN", "SDPA flash", "flex_attention")
FUSED_CUDNN = "cuDNN fused"
QUANTISED_PEERS = DEQUANTISED, INT4_PACK, INT8_PACK = "16-bit cuBLAS", "int4pack_mm", "int8pack_mm"
_OWN_PEERS = (FUSED_CUDNN, *ATTENTION_PEERS, *QUANTISED_PEERS)  # Those of just one kind of workload.
PEERS = ("PyTorch", "cuBLASLt", "cuTENSOR", "XLA", "torch.compile", "TVM", *_OWN_PEERS)
MODEL_SUBJECTS = OUR_MODEL, EAGER, COMPILED = "our model", "eager model", "compiled model"
TIMED = ("kernwright", *PEERS, *MODEL_SUBJECTS)
_TUNING_GOAL = 0.05
_FONT = 'font-family="sans-serif" font-size="12"'
_SECTION = re.compile(r"(?s)(<!-- report -->\n).*(<!-- end of report -->)")


def _seconds(records: dict[str, Any], subject: str) -> float | None:
    record = records.get(subject, {})
    return record.get("seconds") if record.get("status") == "passed" else None


def speedups(results: Results, peers: tuple[str, ...] = PEERS) -> dict[str, float]:
    """Against the best of these peers, each over the timing of ours that was taken beside it."""
    found = {}
    for name, records in results.items():
        timed = [records[peer] for peer in peers if _seconds(records, peer)]
        timed = [each for each in timed if not each.get("is_bound_by_dispatch")]
        if (ours := _seconds(records, "kernwright")) and timed:
            found[name] = min(each["seconds"] / each.get("ours", {}).get("seconds", ours) for each in timed)
    return found


def _ceiling_shares(results: Results) -> dict[str, float]:
    found = {}
    for name, records in results.items():
        ours, record = _seconds(records, "kernwright"), records.get("kernwright", {})
        if ours and (record["cublas_seconds"] or not record["flops"]):
            found[name] = max(record["copy_seconds"], record["cublas_seconds"] or 0) / ours
    return found


def _cell(records: dict[str, Any], subject: str) -> str:
    seconds, record = _seconds(records, subject), records.get(subject, {})
    if seconds:
        return f"{'≤ ' * bool(record.get('is_bound_by_dispatch'))}{seconds * 1e6:.1f}"
    return "failed" if record.get("status") == "failed" else "-"


def _row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _table(headings: list[str], rows: list[str]) -> list[str]:
    return [_row(*headings), "|---|" + "--:|" * (len(headings) - 1), *rows, ""]


def _checks(results: Results) -> list[str]:
    rows, statuses = [], ["passed", "failed", "skipped"]
    for subject in CHECKS:
        counts = Counter(records[subject]["status"] for records in results.values() if subject in records)
        rows.append(_row(subject, *(counts[status] for status in statuses)))
    return _table(["check", *statuses], rows)


def _transposes(results: Results) -> list[str]:
    """A row for each part that has any."""

    def worst(values: dict[str, float], form: str) -> str:
        return f"{min(values.values()):{form}} ({min(values, key=values.__getitem__)})" if values else "-"

    def mean(values: dict[str, float]) -> str:
        return f"{geometric_mean(values.values()):.2f} (of {len(values)})" if values else "-"

    parts: dict[str, Results] = {}
    for name, records in results.items():
        if records.get("kernwright", {}).get("kind") == "transpose":
            parts.setdefault(records["kernwright"]["part"], {})[name] = records
    rows = []
    for part, own in parts.items():
        shares = _ceiling_shares(own)
        of_copy = worst(shares, ".0%"), f"{median(shares.values()):.0%}" if shares else "-"
        means = (mean(speedups(own, (peer,))) for peer in ("PyTorch", "TVM"))
        rows.append(_row(part, f"{len(shares)} of {len(own)}", *of_copy, *means, worst(speedups(own), ".2f")))
    headings = ["part", "timed", "worst of copy", "median of copy", "over eager PyTorch", "over TVM"]
    caption = "Transposes. Speedups are geometric means, over the workloads on which that peer was timed."
    return [caption, "", *_table([*headings, "worst of best peer / ours"], rows)] if rows else []


def _timings(results: Results) -> list[str]:
    rows, shares, ratios = [], _ceiling_shares(results), speedups(results)
    shown = [peer for peer in PEERS if peer not in _OWN_PEERS or any(peer in own for own in results.values())]
    for name, records in ((name, records) for name, records in results.items() if "kernwright" in records):
        share = f"{shares[name]:.0%}" if name in shares else "-"
        ratio = f"{ratios[name]:.2f}" if name in ratios else "-"
        spread = "-" if (value := records["kernwright"].get("spread")) is None else f"{value:.1%}"
        peers = (_cell(records, peer) for peer in shown)
        rows.append(_row(name, _cell(records, "kernwright"), spread, share, *peers, ratio))
    headings = ["workload", "Kernwright", "spread", "of ceiling", *shown, "best peer / ours"]
    return [f"Median microseconds a launch.{_conditions(results)}", "", *_table(headings, rows)]


def _conditions(results: Results) -> str:
    ours = _passed(results, "kernwright").values()
    drivers, clocks = (sorted({each[key] for each in ours if each.get(key)}) for key in ("driver", "sm_megahertz"))
    text = f" Driver {', '.join(drivers)}." if drivers else ""
    return text + (f" SM clock from {clocks[0]} to {clocks[-1]} MHz." if clocks else "")


def _passed(results: Results, subject: str) -> dict[str, dict[str, Any]]:
    return {name: own[subject] for name, own in results.items() if own.get(subject, {}).get("status") == "passed"}


def _portable(results: Results) -> list[str]:
    rows = []
    for name, each in _passed(results, "CUTLASS").items():
        ours, theirs = each["portable_seconds"], each["seconds"]
        tile = "x".join(map(str, each["schedule"]["tile"]))
        rows.append(_row(name, tile, f"{ours * 1e6:.1f}", f"{theirs * 1e6:.1f}", f"{theirs / ours:.2f}"))
    caption = "The portable kernel beside CUTLASS's for sm_80, with the same tile, in microseconds."
    return [caption, "", *_table(["workload", "tile", "ours", "CUTLASS", "CUTLASS / ours"], rows)] if rows else []


def _errors(results: Results) -> list[str]:
    rows = []
    for name, each in _passed(results, "SGEMM").items():
        ours, theirs = each["error"], each["peer_error"]
        rows.append(
            _row(name, f"{ours:.2e}", f"{theirs:.2e} ({each['peer']})", f"{ours / theirs:.2f}" if theirs else "-")
        )
    caption = "The root-mean-square error of `tf32x3` and of SGEMM, as a share of the outputs' own root mean square."
    return [caption, "", *_table(["workload", "tf32x3", "SGEMM", "tf32x3 / SGEMM"], rows)] if rows else []


def _models(results: Results) -> list[str]:
    rows = []
    for name, records in ((name, records) for name, records in results.items() if OUR_MODEL in records):
        ours, least = _seconds(records, OUR_MODEL), records[OUR_MODEL].get("copy_seconds")
        share = f"{least / ours:.0%}" if ours and least else "-"
        rows.append(_row(name, _cell(records, OUR_MODEL), share, _cell(records, EAGER), _cell(records, COMPILED)))
    caption = "Whole models, in microseconds for one more token or for a batch of pictures."
    return [caption, "", *_table(["model", "Kernwright", "of copy", "eager", "compiled"], rows)] if rows else []


def _tuning(results: Results) -> list[str]:
    records = {name: own["tune"] for name, own in results.items() if "tune" in own}
    records = {name: each for name, each in records.items() if each.get("untuned_seconds") and each["best_seconds"]}
    gaps = {name: each["untuned_seconds"] / each["best_seconds"] - 1 for name, each in records.items()}
    if not gaps:
        return []
    rows = []
    for name, each in records.items():
        count = sum(bool(candidate["seconds"]) for candidate in each["candidates"])
        times = (f"{each[key] * 1e6:.1f}" for key in ("untuned_seconds", "best_seconds"))
        best = ", ".join(f"{key}: {value}" for key, value in each["best"].items()) or "the planner's"
        rows.append(_row(name, f"{count}{'' if each['complete'] else ' so far'}", *times, f"{gaps[name]:.1%}", best))
    worst, near = max(gaps, key=gaps.__getitem__), sum(gap <= _TUNING_GOAL for gap in gaps.values())
    caption = f"The untuned plan is within {_TUNING_GOAL:.0%} of the best found on {near} of {len(gaps)} workloads. "
    caption += f"The widest gap is {gaps[worst]:.1%} ({worst})."
    return [caption, "", *_table(["workload", "schedules timed", "untuned", "best", "gap", "best schedule"], rows)]


def section(by_device: dict[str, Results]) -> str:
    lines = []
    for device, results in by_device.items():
        lines += [f"### {device}", "", *_checks(results), *_transposes(results), *_timings(results)]
        lines += [*_portable(results), *_errors(results), *_models(results), *_tuning(results)]
        lines += [f"![The best peer's time over ours, for each workload]({chart_name(device)})", ""]
    return "\n".join(lines) or "Not yet timed: no kernel has run on a GPU.\n"


def with_section(page: str, by_device: dict[str, Results]) -> str:
    return _SECTION.sub(lambda found: found[1] + section(by_device) + found[2], page)


def chart_name(device: str) -> str:
    return "-".join(["performance", *re.findall(r"[a-z0-9]+", device.lower())]) + ".svg"


def chart(results: Results) -> str:
    """Bars from parity, on a scale of doublings."""
    ratios, parity, doubling, row = speedups(results), 460, 70, 18
    height = row * len(ratios) + 40
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{height}" {_FONT}>']
    parts.append('<rect width="100%" height="100%" fill="white"/>')
    for power in range(-3, 4):
        x = parity + power * doubling
        parts.append(f'<line x1="{x}" x2="{x}" y1="24" y2="{height - 8}" stroke="{"#ddd" if power else "#333"}"/>')
        parts.append(f'<text x="{x}" y="16" text-anchor="middle">{2**power:g}x</text>')
    for number, (name, ratio) in enumerate(sorted(ratios.items(), key=lambda item: -item[1])):
        y, end = 30 + number * row, parity + doubling * max(-3, min(log2(ratio), 3))
        colour = "#2b6cb0" if ratio >= 1 else "#c05621"
        parts.append(f'<text x="235" y="{y + 11}" text-anchor="end">{escape(name)}</text>')
        parts.append(
            f'<rect x="{min(end, parity):.0f}" y="{y}" width="{abs(end - parity):.0f}" height="13" fill="{colour}"/>'
        )
        parts.append(f'<text x="{max(end, parity) + 5:.0f}" y="{y + 11}">{ratio:.2f}</text>')
    return "\n".join([*parts, "</svg>", ""])
