"""Decodes a kernel once, into basic blocks of closures."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kernwright.ptx import (
    atomics,
    conversion,
    floating,
    halves,
    integer,
    mma,
    signalling,
    transfers,
    votes,
    warps,
    wgmma,
)
from kernwright.ptx.batch import WARP, WARPGROUP, Batch
from kernwright.ptx.decoding import PRED, Decoder, Operation, Source, Symbols, Wait
from kernwright.ptx.faults import UnsupportedError
from kernwright.ptx.memory import Array, GlobalMemory
from kernwright.ptx.steering import is_steered_by_data
from kernwright.ptx.syntax import Address, Entry, Immediate, Instruction, Label, Variable
from kernwright.ptx.wgmma_registers import lent_registers, watched

_WHOLE_WARPS = warps.INSTRUCTIONS | votes.INSTRUCTIONS | mma.INSTRUCTIONS | signalling.BARRIERS
_ANY_TYPE = conversion.INSTRUCTIONS | transfers.INSTRUCTIONS | atomics.INSTRUCTIONS | signalling.INSTRUCTIONS
_ANY_TYPE |= wgmma.INSTRUCTIONS | _WHOLE_WARPS
_TOGETHER = dict.fromkeys(_WHOLE_WARPS, WARP) | dict.fromkeys(wgmma.INSTRUCTIONS, WARPGROUP)
_BY_TYPE = dict.fromkeys(["f32", "f64"], floating.INSTRUCTIONS) | dict.fromkeys(halves.TYPE_NAMES, halves.INSTRUCTIONS)
_ENDINGS = ("bra", "ret", "exit", "trap")
_END = Instruction("exit", (), (), None, "")


@dataclass
class Block:
    """Straight-line code. Lanes for which `condition` holds then take `ending`; the rest go to `following`."""

    operations: list[Operation] = field(default_factory=list)
    instructions: int = 0
    together: int = 1  # Lanes enter in aligned groups of this many, if they can.
    wait: Wait | None = None  # What holds lanes up before they enter.
    ending: Instruction | None = None
    condition: Source | None = None
    following: int = -1
    target: int = -1  # Where `ending` leads, if anywhere.

    def append(self, operation: Operation) -> None:
        match [*self.operations[-1:], operation]:
            case [mma.Products() as run, mma.Products() as following] if run.absorb(following):
                return
        self.operations.append(operation)


class Program:
    def __init__(self, entry: Entry, memory: GlobalMemory) -> None:
        self.entry = entry
        self._symbols = Symbols()
        self.frame = self._symbols.frame
        self.parameter_bytes = self._lay_out(entry.parameters)
        self._place_variables(memory)
        self._symbols.lent = lent_registers([each for each in entry.code if isinstance(each, Instruction)])
        self.frame.lent_registers = len(self._symbols.lent)
        self.blocks = _in_running_order(self._decode())

    @cached_property
    def is_steered_by_data(self) -> bool:
        return is_steered_by_data(self.entry)

    def parameter_offset(self, parameter: Variable) -> int:
        return self._symbols.addresses[parameter]

    def _lay_out(self, variables: list[Variable]) -> int:
        end = 0
        for variable in variables:
            self._symbols.addresses[variable] = end + -end % variable.align
            end = self._symbols.addresses[variable] + variable.size
        return end

    def _place_variables(self, memory: GlobalMemory) -> None:
        operands = [operand for each in self.entry.code if isinstance(each, Instruction) for operand in each.operands]
        bases = dict.fromkeys(operand.base if isinstance(operand, Address) else operand for operand in operands)
        used = [base for base in bases if isinstance(base, Variable)]
        self.frame.local_bytes = self._lay_out([each for each in used if each.space == "local"])
        shared = sorted((each for each in used if each.space == "shared"), key=lambda each: each.size == 0)
        self.frame.static_shared_bytes = self._lay_out(shared)
        for variable in (each for each in used if each.space == "global"):
            contents = np.frombuffer(variable.initial.ljust(variable.size, b"\0"), np.uint8)
            self._symbols.addresses[variable] = memory.allocate(variable.name, len(contents), contents).address
            self.frame.tables.add(self._symbols.addresses[variable])

    def _decode(self) -> list[Block]:
        blocks, labels, jumps = [Block()], {}, {}

        def start_block() -> None:
            blocks[-1].following = len(blocks)
            blocks.append(Block())

        def append(instruction: Instruction, operation: Operation, condition: Source | None) -> None:
            together = _together(instruction)
            # What comes before may be a signal that another of the warps is waiting for.
            if together == WARPGROUP > blocks[-1].together and blocks[-1].operations:
                start_block()
            operation = watched(operation, instruction, self._symbols)
            blocks[-1].append(_guarded(operation, condition) if condition else operation)
            blocks[-1].together = max(blocks[-1].together, together)

        for each in (*self.entry.code, _END):
            if isinstance(each, Label):
                start_block()
                labels[each.name] = len(blocks) - 1
                continue
            decoder, block = Decoder(each, self._symbols), blocks[-1]
            condition = decoder.source(PRED, each.guard) if each.guard else None
            block.instructions += 1
            if each.opcode in _ENDINGS or _is_block_barrier(each):
                block.ending, block.condition = each, condition
                if label := _decode_ending(decoder):
                    jumps[len(blocks) - 1] = label
                block.target = len(blocks) if each.opcode.startswith("bar") else -1
                start_block()
                block.following = block.following if condition else -1
            elif isinstance(decoded := _decode_operation(decoder), Wait):
                if decoded.before:
                    append(each, decoded.before, condition)
                start_block()
                blocks[-1].wait = (
                    decoded._replace(holds=_guarded_hold(decoded.holds, condition)) if condition else decoded
                )
                if decoded.after:
                    append(each, decoded.after, condition)
                    start_block()
            else:
                append(each, decoded, condition)
            decoder.finish()
        for number, label in jumps.items():
            if label not in labels:
                raise UnsupportedError(f"the branch to {label}")
            blocks[number].target = labels[label]
        return blocks


def _together(instruction: Instruction) -> int:
    is_for_each_thread = "cluster" in instruction.modifiers and "aligned" not in instruction.modifiers
    return 1 if is_for_each_thread else _TOGETHER.get(instruction.opcode, 1)


def _is_block_barrier(instruction: Instruction) -> bool:
    """Whether it is __syncthreads, which the scheduler itself sees to."""
    is_barrier = instruction.opcode in signalling.BARRIERS and "warp" not in instruction.modifiers
    return is_barrier and instruction.operands == (Immediate(0),)


def _decode_ending(d: Decoder) -> str:
    """The label that it branches to, if any."""
    d.take("uni")
    if d.opcode == "bra":
        if not isinstance(label := d.operand(), Label):
            raise d.unsupported("the target")
        return label.name
    if d.opcode.startswith("bar"):
        d.take("cta")
        d.need("sync")
        d.take("aligned")
        d.operand()
    return ""


def _decode_operation(d: Decoder) -> Operation | Wait:
    typed = next((_BY_TYPE[each] for each in d.instruction.modifiers if each in _BY_TYPE), integer.INSTRUCTIONS)
    decode = _ANY_TYPE.get(d.opcode) or typed.get(d.opcode)
    if decode is None:
        raise d.unsupported()
    return decode(d)


def _guarded(operation: Operation, condition: Source) -> Operation:
    def run(batch: Batch) -> None:
        holds, active, merge = condition(batch), batch.active, batch.merge
        if holds.all():
            operation(batch)
        elif holds.any() and (chosen := holds if active is None else holds & active).any():
            batch.active = batch.merge = chosen
            operation(batch)
            batch.active, batch.merge = active, merge

    return run


def _guarded_hold(holds: Source, condition: Source) -> Source:
    def run(batch: Batch) -> Array:
        batch.active = chosen = condition(batch) & (batch.live if batch.active is None else batch.active)
        return chosen & holds(batch) if chosen.any() else chosen

    return run


def _in_running_order(blocks: list[Block]) -> list[Block]:
    """Reverse postorder, which puts a join after its branches: lanes that parted then meet again."""
    finished: list[int] = []
    seen, stack = {0}, [0]
    while stack:
        block = blocks[stack[-1]]
        # Visiting the later block first leaves a loop's exit after its body.
        fresh = [number for number in (block.following, block.target) if number >= 0 and number not in seen]
        if fresh:
            seen.add(max(fresh))
            stack.append(max(fresh))
        else:
            finished.append(stack.pop())
    order = {old: new for new, old in enumerate(reversed(finished))}
    for old in order:
        block = blocks[old]
        block.following, block.target = order.get(block.following, -1), order.get(block.target, -1)
    return [blocks[old] for old in order]
