"""Attention: two products with an online softmax between them, and the rest of the step as an epilogue."""

from kernwright.kernels.attention import portable_code
from kernwright.kernels.attention.portable import PortablePlanner
from kernwright.kernels.attention.problem import recognise
from kernwright.plan.request import Request
from kernwright.plan.steps import Pins, Variant

__all__ = ["candidates", "plan", "portable_code"]


def plan(request: Request) -> Variant:
    return PortablePlanner(request, recognise(request)).plan()


def candidates(request: Request) -> list[Pins]:
    return PortablePlanner(request, recognise(request)).candidates()
