"""The report's stages, in the order of what a first run on a GPU most needs to learn."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from bench.report.convolution_peers import FUSED
from bench.report.models import Model
from bench.report.page import ATTENTION_PEERS, FUSED_CUDNN, MODEL_SUBJECTS, OUR_MODEL, PEERS, QUANTISED_PEERS
from bench.report.quantised_peers import has_quantised_peer
from bench.report.workloads import CSV_PART, Workload
from kernwright.ir.targets import Target
from kernwright.kernels.gemm.hopper import HopperVariant
from kernwright.kernels.gemm.variant import GemmVariant
from kernwright.planner.demand import kernel_demand


class Task(NamedTuple):
    subject: str
    workload: Workload | Model

    def __str__(self) -> str:
        return f"{self.subject}:{self.workload.name}"


class Stage(NamedTuple):
    """Its workers end with it, since peers hold on to memory and bring their own copies of LLVM."""

    name: str
    subjects: tuple[str, ...]
    task_seconds: float = 150
    is_alone: bool = False  # Whether it has one worker, as what times its own candidates must.


_LIBRARIES = "PyTorch", "cuBLASLt", "cuTENSOR", "SGEMM", "CUTLASS"
STAGES = (
    Stage("smoke", ("smoke",)),
    Stage("ours", ("kernwright",)),
    Stage("repeat", ("repeat",)),
    Stage("vendors", (*_LIBRARIES, FUSED_CUDNN, "SDPA cuDNN", "SDPA flash", *QUANTISED_PEERS)),
    Stage("check", ("check", "executor"), 300),
    Stage("sanitizer", ("sanitizer",)),
    Stage(Model.part, MODEL_SUBJECTS, 400, is_alone=True),
    *(
        Stage("compilers", (subject,), 240, is_alone=True)
        for subject in ("XLA", "torch.compile", "flex_attention", "TVM")
    ),
    Stage("tune", ("tune",), 240, is_alone=True),
)


def tasks_of(stage: Stage, workloads: list[Workload], models: Collection[Model], chip: Target) -> list[Task]:
    if stage.name == Model.part:
        return [Task(s, each) for s in stage.subjects for each in models if each.has_peers or s == OUR_MODEL]
    own = [each for each in workloads if each.part != CSV_PART]
    by_kernel = list({each.plan.kernel.name: each for each in own}.values())  # These choose their own sizes.
    products = [each for each in workloads if each.kind == "gemm"]
    chosen = dict.fromkeys(["check", "executor", "sanitizer"], by_kernel) | {"SGEMM": products, "CUTLASS": products}
    attention = [each for each in workloads if "attention" in each.kind]  # Other peers would write out its scores.
    others = [each for each in workloads if "attention" not in each.kind]
    chosen |= {peer: attention if peer in ATTENTION_PEERS else others for peer in PEERS}
    chosen[FUSED_CUDNN] = [each for each in workloads if each.plan.kernel.name in FUSED]
    chosen |= {peer: list(filter(has_quantised_peer, workloads)) for peer in QUANTISED_PEERS}
    chosen["cuBLASLt"] = [each for each in others if each not in chosen[FUSED_CUDNN]]
    if "smoke" in stage.subjects:
        chosen["smoke"] = one_of_each_kind(own, chip)
    return [Task(subject, each) for subject in stage.subjects for each in chosen.get(subject, workloads)]


def kinds(workload: Workload | Model, chip: Target) -> set[tuple[str, str]]:
    """Each template that it launches, with each choice that runs other code there."""
    if isinstance(workload, Model):
        return {(workload.example, workload.kind)}
    found = set()
    for _, variant in workload.plan.on(chip).launches(workload.sizes):
        choices = ["split" if variant.after else "whole"]
        if isinstance(variant, GemmVariant):
            choices.append(variant.mma.name)
        if isinstance(variant, HopperVariant):
            choices += [f"{variant.shape.warps} warps", f"cluster of {variant.cluster}"]
            choices.append("TMA stores" if variant.bulk_stores else "plain stores")
            choices += ["TMA loads in the epilogue"] * bool(variant.bulk_loads)
        found |= {(variant.template, choice) for choice in choices}
    return found


def one_of_each_kind(workloads: Iterable[Workload], chip: Target) -> list[Workload]:
    """Few and small ones, which between them have every kind that any has."""
    ordered = sorted(workloads, key=lambda each: kernel_demand(each.plan, each.sizes).bytes)
    unseen, chosen = [kinds(each, chip) for each in ordered], []
    while any(unseen):
        best = max(unseen, key=len)
        chosen.append(ordered[unseen.index(best)])
        unseen = [each - best for each in unseen]
    return chosen
