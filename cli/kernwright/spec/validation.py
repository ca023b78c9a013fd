"""Holds a YAML node to a model, and says in the spec's own terms what does not fit."""

import re
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from kernwright.errors import MOST_FAULTS, Faults, SpecError, spec_error, suggest
from kernwright.spec.model import KernelModel, Model, ScheduleModel, SizeModel, TemporaryModel, TensorModel
from kernwright.spec.node import Node

M = TypeVar("M", bound=Model)

_SECTIONS: dict[str | int, type[Model]] = {
    "sizes": SizeModel,
    "inputs": TensorModel,
    "outputs": TensorModel,
    "temporaries": TemporaryModel,
    "schedule": ScheduleModel,
}
_EXPECTED = {
    "int": "an integer",
    "finite": "an integer",
    "value": "a number",
    "string": "text",
    "bool": "true or false",
    "list": "a list in square brackets",
    "dict": "a mapping of `name: value` lines",
    "model": "a mapping of `key: value` lines",
}
_EXAMPLES = {
    "arch": "`arch: [sm_80, sm_90]`",
    "kernels": "`kernels:`, with each kernel's name indented below",
    "sizes": "`N: 4096`, or `N: {typical: 4096}` for a size given at launch; arithmetic belongs in shapes",
    "typical": "`typical: 4096`",
    "inputs": "`x: f16[M, N]`",
    "outputs": "`y: f16[M, N]`",
    "temporaries": "`rows: f16[H, W]`",
    "type": '`type: "f16[M, N]"`',
    "strides": "`strides: [1, M]`",
    "compute": "`compute: y[i] = 2 * x[i]`; for several lines write `compute: |`, and no dashes",
    "layout": "`layout: NCHW -> NHWC`",
    "perm": "`perm: [0, 2, 1]`",
    "ranges": "`ranges: {i: 3}`",
    "each": "`each: {T: [f16, bf16]}`",
    "tile": "`tile: [64, 64]`",
    "order": "`order: [i, j]`",
    "format": "`format: 1`",
    "fingerprint": "`fingerprint: sha256:...`",
}
_HOMES: dict[str, type[Model]] = {
    "`kernels:` and a kernel's name": KernelModel,
    "`schedule:`": ScheduleModel,
    "a size": SizeModel,
    "a tensor": TensorModel,
}


def validate(model: type[M], node: Node, names: Mapping[str, Any], faults: Faults) -> tuple[M, set[str]]:
    """The model of what is sound in `node`, and the keys and names that had to be left out of it."""
    data = node.plain(names)
    if isinstance(data, dict):
        data = {key: value for key, value in data.items() if value is not None}
    try:
        return model.model_validate(data), set()
    except ValidationError as error:
        if error.error_count() > MOST_FAULTS:  # Listing them could take gigabytes.
            message = f"with aliases expanded, over {MOST_FAULTS:,} values here are of the wrong form"
            raise spec_error(node.place, message, "mend a part of it on its own first") from None
        details = error.errors(include_url=False)
    broken = set()
    for detail in details:
        _report(model, node, detail, faults)
        if not (path := detail["loc"]):
            raise SpecError
        section = data.get(path[0])
        if len(path) > 1 and path[0] != "schedule" and isinstance(section, dict):
            section.pop(path[1], None)
            broken.add(str(path[1]))
        else:
            data.pop(path[0], None)
            broken.add(str(path[0]))
    try:
        return model.model_validate(data), broken
    except ValidationError:
        raise SpecError from None


def _report(model: type[Model], node: Node, detail: ErrorDetails, faults: Faults) -> None:
    kind, path = detail["type"], detail["loc"]
    parent, name = node, "a kernel" if model is KernelModel else "a spec"
    for key in path:
        if node[key] is not node:
            parent, node, name = node, node[key], f"`{key}`" if isinstance(key, str) else name
    if kind == "extra_forbidden":
        key, known = str(path[-1]), (_SECTIONS[path[0]] if len(path) > 1 else model).model_fields
        is_layout = path[0] == "temporaries" and len(path) > 1 and key in TensorModel.model_fields
        fix = "remove it: the planner lays a temporary out" if is_layout else _fix_for_key(key, known, node)
        faults.add(parent.key_place(key), f"unknown key {key[:60]!r}", fix)
    elif kind == "missing":
        faults.add(node.place, f"{name} needs `{path[-1]}`", f"add it, as in {_EXAMPLES[str(path[-1])]}")
    elif kind == "literal_error":
        choices = detail["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        faults.add(node.place, f"{name} cannot be {_brief(detail)}", suggest(str(detail["input"]), choices))
    elif kind == "too_short":
        faults.add(node.place, f"{name} is empty", "give it at least one entry")
    else:
        limits = {"ge": "at least", "le": "at most"}
        expected = [f"{limits[key]} {limit}" for key, limit in detail.get("ctx", {}).items() if key in limits]
        expected.append(_EXPECTED.get(kind.split("_")[0], "another value"))
        keys = [key for key in (path[0], *path[2:]) if key in _EXAMPLES] if path and len(expected) == 1 else []
        keys = keys[:-1] if keys[-1:] == ["type"] and parent["type"] is not node else keys  # A tensor's short form.
        example = f", as in {_EXAMPLES[str(keys[-1])]}" if keys else ""
        faults.add(node.place, f"{name} cannot be {_brief(detail)}", f"make it {expected[0]}{example}")


def _fix_for_key(key: str, known: Collection[str], value: Node) -> str:
    if run_together := re.fullmatch(r"(\w+) *[:=] *(.+)", key[:60]):
        return f"write `{run_together[1]}: {run_together[2]}`, with a space after the colon"
    if key in ("dtype", "shape") and "type" in known:
        return f"give the dtype and the shape together, as {_EXAMPLES['type']}"
    if key in ("pad", "padding", "padding_mode", "fill", "mode", "boundary", "border") and "outside" in known:
        return "say what a read past an edge gives with `outside`"
    for home in (home for home, model in _HOMES.items() if key in model.model_fields):
        return f"it belongs under {home}: check its indentation"
    if value.is_anchored:
        return suggest(key, known, "put the anchor on the first place that uses it, inside a kernel")
    return suggest(key, known)


def _brief(detail: ErrorDetails) -> str:
    value = detail["input"]
    if value is None:
        return "empty"
    return "a list" if isinstance(value, list) else "a mapping" if isinstance(value, dict) else repr(value)[:60]
