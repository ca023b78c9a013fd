"""What a family is asked to plan, and the rules that all families hold pins to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from kernwright.errors import SpecError, spec_error
from kernwright.ir.c_names import unused
from kernwright.ir.kernel import Kernel, Pin
from kernwright.ir.poly import Poly
from kernwright.ir.targets import MOST_THREADS, PORTABLE_SHARED_BYTES, WARP, Target
from kernwright.plan.guards import Assumptions
from kernwright.plan.steps import Step, Variant
from kernwright.plan.work import Work

Replan = Callable[[Callable[[], Assumptions]], Variant]  # Plans a step again, under other assumptions.

_MOST_STAGES = 64
_MOST_UNROLLED_COPIES = 16


@dataclass(frozen=True)
class Request:
    work: Work
    kernel: Kernel
    pins: Mapping[str, Pin]
    assumptions: Assumptions
    target: Target  # The chip that the plan is sized for.
    is_portable: bool  # If not, the plan runs only from that target's own image.
    may_split: bool  # Whether a reduction may be shared among blocks, at the price of a cap on the outputs.
    plan_step: Callable[[Work], Step]  # Plans a launch before or after this one, under the same assumptions.
    has_workspace: bool = True  # If not, the plan should need none, however much slower that is.
    sketched: frozenset[str] = frozenset()  # Pins that are the planner's own choice.
    reserved: frozenset[str] = frozenset()  # Names that other parts of the launch have taken.

    def fresh_name(self, name: str) -> str:
        """One that no argument, size, index or tensor of the step has."""
        taken = self.kernel.parameter_names | {axis.name for axis in self.work.all_axes}
        taken |= {node.tensor.name for node in self.work.all_reads}
        return unused(name, taken | self.reserved | {statement.target.name for statement in self.kernel.statements})

    def typical(self, value: Poly) -> int:
        return max(int(value.evaluate(self.assumptions.typical)), 1)

    def pinned(self, key: str, default: Any = None) -> Any:
        return self.pins[key].value if key in self.pins else default

    def is_pinned(self, key: str) -> bool:
        return key in self.pins and key not in self.sketched

    def why(self, key: str, reason: str) -> str:
        """`reason` is the planner's own, for when neither the spec nor its tuned file has chosen."""
        if not self.is_pinned(key):
            return reason
        return "pinned" if self.pins[key].place.file == self.kernel.place.file else "tuned"

    def explain_stages(self, stages: int, reason: str) -> str:
        return f"{stages} stage{'s' * (stages > 1)}: {self.why('stages', reason)}"

    def refuse(self, key: str, reason: str, nearest: object) -> SpecError:
        pin = self.pins[key]
        message = f"cannot use {key} {as_yaml(pin.value)}: {reason}"
        return spec_error(pin.place, message, f"use `{key}: {as_yaml(nearest)}`")

    def threads(self, default: int) -> int:
        threads: int = self.pinned("threads", default)
        if threads != (nearest := nearest_power_of_two(threads, 32, 1024)):
            raise self.refuse("threads", "a block has a power of two of threads, from 32 to 1024", nearest)
        return threads

    def threads_in_warps(self) -> int | None:
        """The pinned threads, for a kernel that can take any number of whole warps."""
        threads: int | None = self.pinned("threads")
        if threads and threads != (nearest := min(WARP * max(round(threads / WARP), 1), MOST_THREADS)):
            raise self.refuse("threads", f"a block has a multiple of {WARP} threads, up to {MOST_THREADS}", nearest)
        return threads

    def stages(self, default: int, stage_bytes: int, other_bytes: int = 0) -> int:
        """The ring's depth. The family has seen to it that one stage fits."""
        most = min((PORTABLE_SHARED_BYTES - other_bytes) // max(stage_bytes, 1), _MOST_STAGES)
        stages: int = self.pinned("stages", min(default, most))
        if stages > most:
            reason = f"at {stage_bytes} bytes a stage, every target has room for only {most}"
            raise self.refuse("stages", reason, most)
        return stages

    def unroll(self, copies_per_thread: int, has_registers: bool = True) -> bool:
        """A sketch's pin only names a kernel, and so does not decide."""
        if self.is_pinned("unroll"):
            return bool(self.pinned("unroll"))
        return has_registers and copies_per_thread <= _MOST_UNROLLED_COPIES


def as_yaml(value: object) -> str:
    """A pin's value, as a spec has it."""
    return str(value).lower() if isinstance(value, bool) else str(value).replace("'", "")


def power_of_two_above(value: int) -> int:
    """The least power of two that is at least `value`."""
    return 1 << max(value - 1, 0).bit_length()


def nearest_power_of_two(value: int, least: int, most: int) -> int:
    above = power_of_two_above(value)
    return max(least, min(above if above - value <= value - above // 2 else above // 2, most))


def shrunk_to_fit(sides: list[int], fits: Callable[..., bool]) -> list[int]:
    """Halves the longest side until `fits` accepts them all."""
    sides = list(sides)
    while not fits(*sides):
        sides[sides.index(max(sides))] //= 2
    return sides
