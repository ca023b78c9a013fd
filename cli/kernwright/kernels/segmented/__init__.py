"""Segmented reductions, in which each row takes its own stretch of one long axis: CSR, bags of embeddings, bands."""

from kernwright.kernels.segmented import code
from kernwright.kernels.segmented.planning import candidates, plan

__all__ = ["candidates", "code", "plan"]
