"""A program's statement instances as isl sets: which exist, what they touch, and what follows from that."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import islpy as isl

from kernwright.ir.expr import reads
from kernwright.ir.kernel import Requirement
from kernwright.ir.loops import Assignment, Nested, Program, Touch
from kernwright.ir.poly import ONE, ZERO, Poly, apply
from kernwright.ir.polyhedra import INPUT, SET, Names
from kernwright.ir.ranges import data_ends, is_affine
from kernwright.ir.tensor import Size, folded, for_gathering, for_reading_outside


class Instances:
    def __init__(self, program: Program, sizes: Sequence[Size]) -> None:
        self.program = program
        self.names = Names(sizes)
        self._depth = max((len(each.loops) for each in program.statements.values()), default=0)
        self._touched: dict[tuple[str, Touch], isl.Map] = {}
        self._mappings: dict[tuple[object, ...], isl.Map] = {}
        self.domains = {
            name: isl.Set(self.names.braced(f"{self.point(each)} : {self.names.all_of(each.conditions)}", each.indices))
            for name, each in program.statements.items()
        }

    def point(self, statement: Nested) -> str:
        return self.names.point(statement.name, statement.indices)

    def mapping(self, statement: Nested, values: Sequence[Poly]) -> isl.Map:
        """From any point of the statement's space to these values."""
        if (key := (statement.name, *values)) not in self._mappings:
            body = f"{self.point(statement)} -> {self.names.point('', values)}"
            self._mappings[key] = isl.Map(self.names.braced(body, statement.indices))
        return self._mappings[key]

    def time(self, statement: Nested) -> isl.Map:
        """From its instances to vectors that grow in the order of the source."""
        values = [Poly.of(statement.positions[0])]
        for loop, position in zip(statement.loops, statement.positions[1:], strict=True):
            values += [Poly.of(loop.index) * (-1 if loop.is_reversed else 1), Poly.of(position)]
        return self.mapping(statement, values + [ZERO] * (2 * self._depth + 1 - len(values)))

    def touched(self, statement: Nested, touch: Touch) -> isl.Map:
        """From its instances to the elements that they may touch, after `outside` has had its say."""
        key = statement.name, touch._replace(is_write=False)
        if key not in self._touched:
            tensor, free = touch.element.tensor, [*statement.indices, *(axis.name for axis in touch.axes)]
            subscripts, conditions = [], []
            for number, (subscript, extent) in enumerate(zip(touch.element.subscripts, tensor.shape, strict=True)):
                outside = None if subscript.data else tensor.outside  # Data may be anywhere.
                if outside == "clamp":
                    subscript = apply("max", apply("min", subscript, extent - 1), ZERO)
                elif isinstance(outside, str) and not self._stays_inside(statement, touch, subscript, extent):
                    subscript = folded(subscript, extent, outside)
                if is_unknown := not is_affine(subscript, free):
                    free.append(f"@any{number}")
                    subscript = Poly.of(free[-1])
                conditions += [subscript, extent - 1 - subscript] if is_unknown or tensor.outside is not None else []
                subscripts.append(subscript)
            self._touched[key] = self._reached(statement, touch, subscripts, conditions, free)
        return self._touched[key]

    def _stays_inside(self, statement: Nested, touch: Touch, subscript: Poly, extent: Poly) -> bool:
        facts = self.names.known.plus([*statement.conditions, *_axis_conditions(touch)])
        return facts.imply(subscript) and facts.imply(extent - 1 - subscript)

    def _reached(
        self, statement: Nested, touch: Touch, subscripts: list[Poly], conditions: list[Poly], free: list[str]
    ) -> isl.Map:
        names, own = self.names, free[len(statement.indices) :]
        results = [f"@axis{number}" for number in range(len(subscripts))]
        tests = [f"{names.spell(a)} = {names.text(b)}" for a, b in zip(results, subscripts, strict=True)]
        tests += filter(None, [names.all_of([*conditions, *_axis_conditions(touch)])])
        test = " and ".join(tests)
        test = f"exists ({', '.join(map(names.spell, own))} : {test})" if own and test else test
        body = f"{self.point(statement)} -> {names.point('', results)} : {test}"
        return isl.Map(names.braced(body, [*free, *results])).intersect_domain(self.domains[statement.name])

    def meetings(self, first: Nested, a: Touch, second: Nested, b: Touch) -> isl.Map:
        """The pairs of instances at which two touches of one tensor are of the same element."""
        pairs = self.touched(first, a).apply_range(self.touched(second, b).reverse())
        return pairs.intersect_params(self.names.known.region)

    def summed(self, statement: Nested) -> int:
        """How many of an update's innermost loops neither move its target nor otherwise touch it."""
        action, write = statement.action, statement.touches[-1]
        if not (isinstance(action, Assignment) and action.is_update):
            return 0
        moving = frozenset().union(*(subscript.names for subscript in write.element.subscripts))
        in_term = reads(action.update.arguments[1])
        for count, loop in enumerate(reversed(statement.loops)):
            if loop.index in moving:
                return count
            for other in (each for each in self.program.statements.values() if loop in each.loops):
                for touch in (each for each in other.touches if each.element.tensor == write.element.tensor):
                    if other is statement and (touch.is_write or touch.element not in in_term):
                        continue
                    pairs = self.meetings(statement, write, other, touch)
                    if not in_same_iteration(pairs, len(statement.loops) - count - 1).is_empty():
                        return count
        return len(statement.loops)

    def requirements(self) -> Iterator[Requirement]:
        """That no access leaves its tensor, and that nothing is read before it holds a value."""
        for statement in self.program.statements.values():
            for touch in statement.touches:
                yield from self._inside(statement, touch)
        yield from self._written_first()

    def _inside(self, statement: Nested, touch: Touch) -> Iterator[Requirement]:
        element, place = touch.element, statement.action.place
        tensor, free = element.tensor, [*statement.indices, *(axis.name for axis in touch.axes)]
        breach = f"{element} {'writes' if touch.is_write else 'reads'} outside {tensor.name}"
        fix = "narrow the loops" + ("" if touch.is_write else f", or {for_reading_outside(tensor)}")
        facts = self.names.known.plus([*statement.conditions, *_axis_conditions(touch)])
        for subscript, extent in zip(element.subscripts, tensor.shape, strict=True):
            if touch.is_write or tensor.outside is None:
                low, high = data_ends(subscript)
                sides = [(-low, ZERO, True), (high, extent - 1, False)]
                if subscript.data:
                    breach, fix = f"{element} may read outside {tensor.name}", for_gathering(tensor, subscript, extent)
            elif isinstance(tensor.outside, str):
                sides = [(ONE, extent, False)]
                fix = f"an empty tensor has nothing for `{tensor.outside}` to give: make `outside` a number"
            else:
                sides = []
            for value, limit, is_low in (side for side in sides if not facts.imply(side[1] - side[0])):
                for region, piece in self._reached(statement, touch, [value], [], free).range().dim_max(0).get_pieces():
                    most = self.names.polynomial(piece)
                    for unless in self._exceptions(region.params(), most - limit - 1):
                        yield Requirement(*((ZERO, -most) if is_low else (most, limit)), breach, fix, place, unless)

    def _exceptions(self, region: isl.Set, excess: Poly = ZERO) -> Iterator[tuple[Poly, ...]]:
        """For each part of the region in which `excess` may reach zero, values that are positive just there."""
        known = self.names.known
        for conditions in self.names.alternatives(region):
            if not known.plus([*conditions, excess]).are_impossible:
                yield tuple(condition + 1 for condition in known.plus([excess]).missing(conditions))

    def _written_first(self) -> Iterator[Requirement]:
        statements = self.program.statements.values()
        touches = [(each, touch) for each in statements for touch in each.touches if not touch.element.tensor.is_input]
        for statement, touch in (pair for pair in touches if not pair[1].is_write):
            tensor = touch.element.tensor
            writes = [(s, t) for s, t in touches if t.is_write and t.element.tensor == tensor]
            flow = isl.UnionAccessInfo.from_sink(isl.UnionMap.from_map(self.touched(statement, touch)))
            flow = flow.set_must_source(united([self.touched(*write) for write in writes]))
            flow = flow.set_schedule_map(united([self.time(each) for each in {statement, *(s for s, _ in writes)}]))
            fix = "assign it first"
            fix += f"; or, to update it in place, list {tensor.name} under `inputs` too" * tensor.is_output
            breach = f"{touch.element} is read before it is written"
            for unless in self._exceptions(flow.compute_flow().get_may_no_source().params()):
                yield Requirement(ONE, ZERO, breach, fix, statement.action.place, unless)


def united(maps: Sequence[isl.Map]) -> isl.UnionMap:
    """By halves, since each union copies its left side."""
    if len(maps) > 1:
        return united(maps[: len(maps) // 2]).union(united(maps[len(maps) // 2 :]))
    return isl.UnionMap.from_map(maps[0]) if maps else isl.UnionMap("{ }")


def in_same_iteration(pairs: isl.Map, depth: int) -> isl.Map:
    """Those pairs that agree in their first `depth` indices."""
    for number in range(depth):
        pairs = pairs.equate(INPUT, number, SET, number)
    return pairs


def _axis_conditions(touch: Touch) -> list[Poly]:
    return [value for name, extent in touch.axes for value in (Poly.of(name), extent - 1 - Poly.of(name))]


def with_reductions(program: Program, sizes: Sequence[Size]) -> Program:
    instances = Instances(program, sizes)
    counts = {name: instances.summed(statement) for name, statement in program.statements.items()}
    return replace(program, summed={name: count for name, count in counts.items() if count})


@lru_cache(maxsize=256)
def program_requirements(program: Program, sizes: tuple[Size, ...]) -> list[Requirement]:
    return list(Instances(program, sizes).requirements())
