"""The library of plain CUDA in `templates/*/*.cuh`, of which a generated file holds only what it uses.

A line `//--- NAME: NEED, NEED` starts each helper, and declares the helpers and `<headers>` that it needs. Code that
spells a helper's name declares that with `use`; a template's own text does so through `emit/cuda_templates.py`.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

TEMPLATES = Path(str(files("kernwright.templates")))

_used: ContextVar[dict[str, str]] = ContextVar("used")  # With the code of those that templates define.


class Helper(NamedTuple):
    code: str
    needs: tuple[str, ...]


def use(name: str, *others: str) -> str:
    """Declares that the file being rendered needs these, if they are helpers. Gives back the first."""
    used = _used.get({})
    for each in (name, *others):
        used.setdefault(each, "")
    return name


def define(name: str, caller: Callable[[], str]) -> str:
    """For a template's `{% call define(name) %}`: a helper whose text is generated, and follows from its name."""
    _used.get({})[name] = caller().strip()
    return ""


@contextmanager
def collecting() -> Iterator[dict[str, str]]:
    """The names that are passed to `use` and `define` meanwhile."""
    token = _used.set(used := dict[str, str]())
    try:
        yield used
    finally:
        _used.reset(token)


def _in_reading_order(path: Path) -> tuple[bool, bool, Path]:
    """From what all kernels use to what one does, and the host's code last."""
    return path.stem in ("host", "views"), path.parent.name not in ("common", "tiles"), path


@cache
def library() -> dict[str, Helper]:
    found = {}
    for path in sorted(TEMPLATES.glob("*/*.cuh"), key=_in_reading_order):
        _, *parts = re.split(r"(?m)^//--- (\w+):? ?(.*)\n", path.read_text(encoding="ascii"))
        for name, needs, code in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
            found[name] = Helper(code.strip(), tuple(filter(None, needs.split(", "))))
    return found


def resolve(wanted: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """The headers that these names need; and the code of their helpers, each after those that it needs."""
    helpers = library()
    ordered: dict[str, None] = {}

    def take(name: str) -> None:
        if name not in ordered:
            for need in () if name.startswith("<") else helpers[name].needs:
                take(need)
            ordered[name] = None

    for name in helpers:
        if name in wanted:
            take(name)
    headers = sorted(name for name in (*ordered, *wanted) if name.startswith("<"))
    code = [helpers[name].code for name in ordered if name in helpers]
    return list(dict.fromkeys(headers)), [*code, *filter(None, wanted.values())]
