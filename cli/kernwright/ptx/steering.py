"""Whether the data can steer a kernel. If it cannot, one launch has the same hazards whatever its inputs hold."""

from collections import defaultdict

from kernwright.ptx.syntax import Address, Entry, Group, Instruction, Variable, register_names

_LOADS = ("ld", "ldmatrix", "atom", "wgmma", "bar", "barrier")  # The last two may give a vote's result.
_STORES = ("st", "stmatrix", "atom", "red")
# What has effects beyond its destination, with operands that all matter unless they are stored or multiplied.
_EFFECTS = {*_LOADS, *_STORES, "bra", "ret", "exit", "trap", "cp", "mbarrier", "fence", "griddepcontrol", "setmaxnreg"}
_CARRY = ["the carry"]


def _is_parameter(instruction: Instruction) -> bool:
    address = instruction.operands[-1]
    return isinstance(address, Address) and isinstance(address.base, Variable) and address.base.space == "param"


def _steering(instruction: Instruction) -> list[str]:
    """The registers that say whether it has its effect, and where."""
    if instruction.opcode in (*_STORES, "ld", "ldmatrix"):
        operands = [each for each in instruction.operands if isinstance(each, Address)]
        return register_names([instruction.guard, *operands])
    return register_names([instruction.guard, *(each for each in instruction.operands if not isinstance(each, Group))])


def is_steered_by_data(entry: Entry) -> bool:
    """Whether a loaded value can reach an address, a branch or a barrier. It errs towards yes."""
    feeds: dict[str, list[str]] = defaultdict(list)
    loaded: list[str] = []
    steering: set[str] = set()
    for each in (each for each in entry.code if isinstance(each, Instruction)):
        results = register_names(first for first in each.operands[:1] if not isinstance(first, Address))
        if each.opcode in _EFFECTS:
            steering.update(_steering(each))
        is_named_barrier = each.opcode.startswith("bar") and "red" not in each.modifiers
        if each.opcode in _LOADS and results and not is_named_barrier and not _is_parameter(each):
            loaded += results
        takes_carry = each.opcode in ("addc", "subc", "madc")
        for source in register_names([each.guard, *each.operands[1:]]) + _CARRY * takes_carry:
            feeds[source] += results + _CARRY * ("cc" in each.modifiers)
    while loaded:
        if (name := loaded.pop()) in steering:
            return True
        loaded += feeds.pop(name, [])
    return False
