"""The whole models that the report covers: those of examples/, with random weights at real sizes."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from kernwright.emit.render import render
from kernwright.selection import load

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@dataclass(frozen=True)
class Model:
    """To the records, it is one more workload."""

    name: str
    example: str
    options: dict[str, Any] = field(default_factory=dict)
    has_peers: bool = True

    part = kind = "models"

    def request(self, subject: str) -> dict[str, Any]:
        return {"subject": subject, "model": self.name}

    @cached_property
    def digest(self) -> str:
        """Of the example's code at its own sizes."""
        (module,) = load([EXAMPLES / self.example / "model.yaml"])
        return hashlib.sha256(render(module).cuda.encode()).hexdigest()[:16]


MODELS = {
    each.name: each
    for each in (
        Model("Llama 3 8B in bf16", "llm"),
        Model("Llama 3 8B in int4", "llm", {"is_int4": True}, has_peers=False),
        Model("ResNet-18 B=1", "vision", {"batch": 1}),
        Model("ResNet-18 B=64", "vision", {"batch": 64}),
    )
}
