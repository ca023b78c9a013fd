"""Instructions in which each lane learns of all the members of its mask: vote, match and redux."""

from collections.abc import Callable

import numpy as np

from kernwright.ptx.batch import WARP, Batch
from kernwright.ptx.decoding import PRED, U32, Decode, Decoder, Operation, Source
from kernwright.ptx.memory import Array
from kernwright.ptx.warps import ballot, require_members, whole

_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add, "min": np.minimum, "max": np.maximum, "and": np.bitwise_and, "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}  # fmt: skip


def _members(d: Decoder) -> Source:
    """The next operand, less the lanes that have exited."""
    d.need("sync")
    mask, instruction = d.source(U32), d.instruction

    def members(batch: Batch) -> Array:
        named = mask(batch)
        require_members(batch, instruction, named)
        if not (is_named := batch.of_active(named >> batch.special("%laneid") & 1)).all():
            detail = f"executes {instruction.opcode} with a mask that lacks it"
            raise batch.fault("divergent warp", batch.lanes()[np.argmin(is_named)], detail, instruction)
        return named & ballot(batch.live)

    return members


def _of_warp(batch: Batch, values: Array) -> Array:
    """A row for each lane, with the values of its whole warp."""
    return whole(batch, values).reshape(-1, WARP).repeat(WARP, axis=0)


def _vote(d: Decoder) -> Operation:
    verdicts: dict[str, Callable[[Array, Array], Array]] = {
        "ballot": lambda ayes, members: ayes,
        "any": lambda ayes, members: ayes != 0,
        "all": lambda ayes, members: ayes == members,
        "uni": lambda ayes, members: (ayes == 0) | (ayes == members),
    }
    mode = d.need(*verdicts)
    write, vote, members = d.target(d.type("b32" if mode == "ballot" else "pred")), d.source(PRED), _members(d)

    def run(batch: Batch) -> None:
        present = members(batch)
        write(batch, verdicts[mode](ballot(whole(batch, vote(batch))) & present, present))

    return run


def _match(d: Decoder) -> Operation:
    is_all, kind = d.need("any", "all") == "all", d.type("b32", "b64")
    targets = [d.target(each, result) for each, result in zip((U32, PRED), d.group(), strict=False)]
    value, members = d.source(kind), _members(d)

    def run(batch: Batch) -> None:
        present, is_equal = members(batch), _of_warp(batch, value(batch)) == value(batch)[:, None]
        equals = np.packbits(is_equal, bitorder="little").view(np.uint32) & present
        agree = equals == present
        for target, result in zip(targets, (equals * agree if is_all else equals, agree), strict=False):
            target(batch, result)

    return run


def _reduce(d: Decoder) -> Operation:
    name = d.need(*_REDUCTIONS)
    kind = d.type("u32", "s32") if name in ("add", "min", "max") else d.type("b32")
    write, value, members = d.target(kind), d.source(kind), _members(d)
    limits = np.iinfo(kind.dtype)
    identity = {"min": limits.max, "max": limits.min, "and": limits.max}.get(name, 0)

    def run(batch: Batch) -> None:
        counts = np.unpackbits(members(batch).view(np.uint8), bitorder="little").view(bool).reshape(-1, WARP)
        terms = _of_warp(batch, value(batch))
        write(batch, _REDUCTIONS[name].reduce(terms, axis=1, dtype=kind.dtype, initial=identity, where=counts))

    return run


def _active_mask(d: Decoder) -> Operation:
    write = d.target(d.type("b32"))
    return lambda batch: write(batch, ballot(batch.live if batch.active is None else batch.active))


INSTRUCTIONS: dict[str, Decode] = {"vote": _vote, "match": _match, "redux": _reduce, "activemask": _active_mask}
