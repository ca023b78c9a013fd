"""Watches the registers that are lent to wgmma, from its fence to its wait.

A move between registers only renames a value, as ptxas has it: the new name takes over the old one's state.
"""

import numpy as np

from kernwright.ptx.batch import WARPGROUP, Batch
from kernwright.ptx.decoding import Operation, Symbols
from kernwright.ptx.memory import Array
from kernwright.ptx.syntax import Group, Instruction, Register, register_names

_WITHOUT_RESULT = ("st", "stmatrix", "bar", "barrier", "cp")


class Loans:
    """For each warpgroup and watched register. Groups are numbered from 1."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        shape = len(batch.live) // WARPGROUP, batch.frame.lent_registers
        self._written_in = np.zeros(shape, np.int32)  # The last group that sums into it.
        self._read_in = np.zeros(shape, np.int32)  # The last group that has it as an operand.
        self._is_touched = np.ones(shape, bool)  # Since the last fence.
        self._committed = np.zeros(shape[0], np.int32)
        self._retired = np.zeros(shape[0], np.int32)
        self._latest: Instruction | None = None

    def fence(self, group: int) -> None:
        self._is_touched[group] = False

    def commit(self, group: int) -> None:
        self._committed[group] += 1

    def wait(self, group: int, pending: int) -> None:
        self._retired[group] = max(self._retired[group], self._committed[group] - pending)

    def lend(self, instruction: Instruction, group: int, written: Array, read: Array) -> None:
        if any(np.count_nonzero(self._is_touched[group].take(each)) for each in (written, read)):
            detail = "issues a wgmma with no wgmma.fence since its registers were last used"
            raise self._batch.fault("missing wgmma.fence", group * WARPGROUP, detail, instruction)
        self._written_in[group, written] = self._read_in[group, read] = self._committed[group] + 1
        self._latest = instruction

    def _groups(self) -> Array:
        active = self._batch.active
        return np.logical_or.reduce((self._batch.live if active is None else active).reshape(-1, WARPGROUP), axis=1)

    def _refuse(self, instruction: Instruction, groups: Array, verb: str) -> None:
        if np.count_nonzero(groups):
            assert self._latest
            detail = f"{verb} a register of a wgmma that has not been waited for; the last was at {self._latest.where}"
            lanes = self._batch.lanes()
            raise self._batch.fault("register in flight", lanes[groups[lanes // WARPGROUP]][0], detail, instruction)

    def _is_lent(self, number: int) -> Array:
        return np.maximum(self._written_in[:, number], self._read_in[:, number]) > self._retired

    def touch(self, instruction: Instruction, written: list[int], read: list[int]) -> None:
        groups = self._groups()
        for number in read:
            self._refuse(instruction, groups & (self._written_in[:, number] > self._retired), "reads")
        for number in written:
            self._refuse(instruction, groups & self._is_lent(number), "writes")
        for number in written + read:
            self._is_touched[:, number] |= groups

    def rename(self, instruction: Instruction, new: int, old: int) -> None:
        groups = self._groups()
        self._refuse(instruction, groups & self._is_lent(new) & ~self._is_lent(old), "writes")
        for state in (self._written_in, self._read_in, self._is_touched):
            np.copyto(state[:, new], state[:, old], where=groups)


def _is_renaming(instruction: Instruction) -> bool:
    return instruction.opcode == "mov" and all(isinstance(each, Register) for each in instruction.operands)


def lent_registers(code: list[Instruction]) -> dict[str, int]:
    """Numbers the registers of every wgmma's sums and fragments, and those that they are moved from or to."""
    products = (each for each in code if each.opcode == "wgmma")
    fresh = register_names(operand for each in products for operand in each.operands if isinstance(operand, Group))
    neighbours: dict[str, list[str]] = {}
    for new, old in (register_names(each.operands) for each in code if fresh and _is_renaming(each)):
        neighbours.setdefault(new, []).append(old)
        neighbours.setdefault(old, []).append(new)
    numbers: dict[str, int] = {}
    while fresh:
        if (name := fresh.pop()) not in numbers:
            numbers[name] = len(numbers)
            fresh += neighbours.get(name, [])
    return numbers


def watched(operation: Operation, instruction: Instruction, symbols: Symbols) -> Operation:
    """The operation, preceded by a check if it names a register that is ever lent."""
    results = 0 if instruction.opcode in _WITHOUT_RESULT else 1
    written, read = (
        [symbols.lent[name] for name in register_names(operands) if name in symbols.lent]
        for operands in (instruction.operands[:results], instruction.operands[results:])
    )
    if instruction.opcode == "wgmma" or not (written or read):
        return operation
    renames = _is_renaming(instruction)

    def run(batch: Batch) -> None:
        if renames:
            batch.state(Loans).rename(instruction, written[0], read[0])
        else:
            batch.state(Loans).touch(instruction, written, read)
        operation(batch)

    return run
