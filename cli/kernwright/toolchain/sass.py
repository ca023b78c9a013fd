"""Reads the machine code that ptxas made."""

import os
import re
import subprocess
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from kernwright.cache import cached
from kernwright.errors import KernwrightError, MissingToolError
from kernwright.toolchain.compiling import Compiled
from kernwright.toolchain.nvcc import find_tools, pip_command

INSTALL = pip_command("nvidia-cuda-cuobjdump", "nvidia-cuda-nvdisasm")
_INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(@\S+\s+)?([A-Z0-9_]+)([^;]*);")
_STORES = {"STG", "UTMASTG"}


class Instruction(NamedTuple):
    opcode: str
    rest: str  # Its modifiers and operands.
    is_predicated: bool
    target: int | None  # The number of the one to which it branches.


@dataclass(frozen=True)
class Sass:
    """One kernel's opcodes, without their modifiers."""

    instructions: tuple[Instruction, ...]
    main_loop: tuple[str, ...]  # The smallest loop around the products' instructions, or else just their span.
    epilogue: tuple[str, ...]  # What follows it, up to the last exit; or the rest of a loop over tiles.
    full_waits: int = 0  # The main loop's waits for every wgmma to finish.

    @cached_property
    def opcodes(self) -> tuple[str, ...]:
        return tuple(each.opcode for each in self.instructions)

    @property
    def loop_counts(self) -> Counter[str]:
        return Counter(self.main_loop)

    @property
    def products(self) -> int:
        """The main loop's instructions that multiply the operands."""
        return sum(self.loop_counts[opcode] for opcode in _multipliers(self.opcodes))

    @property
    def products_after_barrier(self) -> int:
        """Those between the main loop's barrier and its next shared load, which hide the barrier's latency."""
        if "BAR" not in self.main_loop:
            return 0
        onward = (self.main_loop * 2)[self.main_loop.index("BAR") :]
        multipliers = _multipliers(self.opcodes)
        return sum(opcode in multipliers for opcode in takewhile(lambda each: not each.startswith("LDS"), onward))


def _multipliers(opcodes: tuple[str, ...]) -> set[str]:
    return {opcode for opcode in set(opcodes) if opcode.endswith("MMA")} or {"FFMA"}


@cache
def read_sass(compiled: Compiled) -> dict[str, Sass]:
    """By mangled name. `compiled` holds code for one target."""
    dump, disassembler = find_tools("cuobjdump"), find_tools("nvdisasm")
    if not dump or not disassembler:
        raise MissingToolError(f"cuobjdump or nvdisasm was not found\n  fix: {INSTALL}")
    environment = os.environ | {"NVDISASM_PATH": str(disassembler[0].parent)}

    def disassemble(folder: Path) -> None:
        done = subprocess.run([dump[0], "-sass", compiled.object], capture_output=True, env=environment)
        if done.returncode:
            raise KernwrightError(
                f"cuobjdump failed with status {done.returncode}\n{os.fsdecode(done.stderr)}".rstrip()
            )
        (folder / "kernels.sass").write_bytes(done.stdout)

    return _read(cached(("sass", compiled.folder.name, dump[0], disassembler[0]), disassemble) / "kernels.sass")


@lru_cache(maxsize=1)  # Each kernel of a module asks in turn.
def _read(listings: Path) -> dict[str, Sass]:
    _, *parts = re.split(r"Function : (\S+)", listings.read_text(encoding="utf-8"))
    return {name: _parse(listing) for name, listing in zip(parts[::2], parts[1::2], strict=True)}


def _instructions(listing: str) -> Iterator[Instruction]:
    """Without the NOPs. One that can never run, such as the `@!PT LDS` before a cp.async, only takes a turn."""
    found = [each for each in _INSTRUCTION.findall(listing) if each[2] != "NOP"]
    addresses = [int(address, 16) for address, *_ in found]
    for _, predicate, opcode, rest in found:
        opcode = "NEVER" if predicate.startswith("@!PT") else opcode
        target = opcode == "BRA" and re.search(r"0x([0-9a-f]+)\s*$", rest)
        yield Instruction(opcode, rest, bool(predicate), bisect_left(addresses, int(target[1], 16)) if target else None)


def _parse(listing: str) -> Sass:
    found = tuple(_instructions(listing))
    opcodes = tuple(each.opcode for each in found)
    loops = [range(each.target, number + 1) for number, each in enumerate(found) if each.target is not None]
    multipliers = _multipliers(opcodes)
    loops = [loop for loop in loops if not multipliers.isdisjoint(opcodes[loop.start : loop.stop])]
    products = [number for number, opcode in enumerate(opcodes) if opcode in multipliers]
    if not products:
        return Sass(found, (), ())
    # A kernel that sets its registers may be persistent. Its loop over tiles stores, and is around any over K.
    end, outer = len(opcodes) - opcodes[::-1].index("EXIT"), None
    loop = min(loops, key=len, default=range(products[0], products[-1] + 1))
    if "USETMAXREG" in opcodes:
        around = [each for each in loops if each.start < loop.start and loop.stop < each.stop <= end]
        outer = min(around, key=len, default=None)
        if not outer and not _STORES.isdisjoint(opcodes[loop.start : loop.stop]):
            outer, loop = loop, range(products[0], products[-1] + 1)
    epilogue = (
        opcodes[outer.start : loop.start] + opcodes[loop.stop : outer.stop] if outer else opcodes[loop.stop : end]
    )
    full_waits = sum(bool(re.search(r"DEPBAR.* gsb0, 0x0\b", x.rest)) for x in found[loop.start : loop.stop])
    return Sass(found, opcodes[loop.start : loop.stop], epilogue, full_waits)
