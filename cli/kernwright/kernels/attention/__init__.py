"""Attention: two products with an online softmax between them, and the rest of the step as an epilogue."""

from kernwright.kernels.attention import hopper_code, portable_code
from kernwright.kernels.attention.hopper import HopperPlanner
from kernwright.kernels.attention.portable import PortablePlanner
from kernwright.kernels.attention.problem import recognise
from kernwright.plan.request import Request
from kernwright.plan.steps import Pins, Variant

__all__ = ["candidates", "hopper_code", "plan", "portable_code"]


def _planners(request: Request) -> list[HopperPlanner | PortablePlanner]:
    """The quickest first. A tile or warps that are pinned ask for Hopper's kernel, if it can obey."""
    problem = recognise(request)
    hopper, portable = HopperPlanner(request, problem), PortablePlanner(request, problem)
    if not hopper.choices:
        return [portable]
    if {"tile", "warps"} & request.pins.keys():
        return [hopper]
    both: list[HopperPlanner | PortablePlanner] = [hopper, portable]
    return sorted(both, key=lambda each: each.microseconds)


def plan(request: Request) -> Variant:
    return _planners(request)[0].plan()


def candidates(request: Request) -> list[Pins]:
    return [pins for planner in _planners(request) for pins in planner.candidates()]
