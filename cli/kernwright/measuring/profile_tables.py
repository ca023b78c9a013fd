"""Profiles as rows of tables."""

from collections.abc import Iterator, Sequence

from kernwright.measuring.profile import Profile
from kernwright.ptx.counters import Traffic

Row = dict[str, object]


def tables(profiles: Sequence[Profile]) -> Iterator[tuple[str, list[Row]]]:
    yield "Launches", [name_columns(each) | _launch(each) for each in profiles]
    yield "Counted over the sampled blocks", [name_columns(each) | _counts(each) for each in profiles]
    if looping := [each for each in profiles if each.step.kind == "gemm" and each.sass and each.sass.main_loop]:
        yield "Machine code", [name_columns(each) | _machine_code(each) for each in looping]
    yield (
        "Roofline, from datasheet rates: bounds, not timings",
        [name_columns(each) | _roofline(each) for each in profiles],
    )


def name_columns(profile: Profile) -> Row:
    plan = profile.plan
    step = f" {profile.variant.namespace}" if len(plan.launches(profile.sizes)) > 1 else ""
    sizes = "".join(f" {size.name}={profile.sizes[size.name]}" for size in plan.kernel.sizes if len(size.typical) > 1)
    return {"kernel": f"{plan.kernel.name}{step}{sizes}", "arch": profile.target.name}


def _launch(profile: Profile) -> Row:
    return {
        "kind": profile.step.kind,
        "blocks": profile.blocks,
        "sampled": len(profile.sample.chosen) * profile.variant.cluster,
        "share": f"{profile.share:.2g}",
        "threads": profile.variant.threads,
        "registers": profile.resources.registers,
        "shared B": profile.variant.shared_bytes,
        "local B": profile.resources.local_bytes,
        "blocks/SM": profile.blocks_per_sm,
    }


def bytes_per_access(traffic: Traffic) -> float:
    return traffic.bytes / max(traffic.accesses, 1)


def _counts(profile: Profile) -> Row:
    return {
        "B/load": round(bytes_per_access(profile.counters.loads), 1),
        "B/store": round(bytes_per_access(profile.counters.stores), 1),
        "sector B/B": round(profile.counters.sector_ratio, 2),
        "wavefronts/ideal": round(profile.counters.wavefront_ratio, 2),
        "PTX instructions/B": round(profile.instructions_per_byte, 2),
    }


def _machine_code(profile: Profile) -> Row:
    assert profile.sass
    counts = profile.sass.loop_counts
    return {
        "main loop": counts.total(),
        "products": profile.sass.products,
        "LDSM": counts["LDSM"],
        "LDGSTS": counts["LDGSTS"],
        "barriers": counts["BAR"],
        "per product": round(counts.total() / profile.sass.products, 2),
        "epilogue per output": round(profile.epilogue_per_output or 0, 1),
    }


def _roofline(profile: Profile) -> Row:
    demand, bounds = profile.demand, profile.least_seconds
    return {
        "card": profile.target.card,
        "least MB": round(demand.bytes / 1e6, 2),
        "GFLOP": round(demand.flops / 1e9, 2),
        "bound by": max(bounds, key=lambda name: bounds[name]),
        "at least (us)": round(max(bounds.values()) * 1e6, 1),
    }
