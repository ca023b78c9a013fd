"""Reads one kernel, with its `each` keys bound to one combination of values."""

from collections.abc import Iterable, Mapping, Sized
from dataclasses import replace
from functools import reduce
from typing import Any

from kernwright.errors import Diagnostic, Faults, SpecError, spec_error, suggest
from kernwright.ir.dtypes import find_dtype
from kernwright.ir.kernel import Kernel, Pin, Statement
from kernwright.ir.poly import Poly
from kernwright.ir.targets import Target
from kernwright.ir.tensor import Scalar, Tensor
from kernwright.place import Place
from kernwright.spec import layouts, patterns
from kernwright.spec.breaches import check_typical_sizes
from kernwright.spec.compute import read_statements
from kernwright.spec.declarations import read_scalar, read_size, read_temporary, read_tensor, read_type
from kernwright.spec.left import check_packed_outputs, check_reads_follow_writes
from kernwright.spec.model import KernelModel, SizeModel, TensorModel
from kernwright.spec.node import Node
from kernwright.spec.schedules import ScheduleReader, read_target
from kernwright.spec.scope import Scope
from kernwright.spec.syntax import Source
from kernwright.spec.validation import validate

_MOST_PLANS = 64


def combinations(choices: Iterable[Sized]) -> int:
    """How many there are; or a million, if there are more."""
    return reduce(lambda count, choice: min(count * len(choice), 1_000_000), choices, 1)


def read_targets(names: list[str], node: Node) -> tuple[Target, ...]:
    return tuple(sorted({read_target(name, node[number]) for number, name in enumerate(names)}))


class KernelReader:
    def __init__(self, node: Node, place: Place, bindings: Mapping[str, Any]) -> None:
        self._node = node
        self._place = place
        self._bindings = bindings
        self._faults = Faults()
        self._scope = Scope()
        self.warnings: list[Diagnostic] = []

    def read(self, name: str, targets: tuple[Target, ...], forced: tuple[Target, ...]) -> Kernel:
        """`targets` are the file's; `forced`, if any, outrank both those and the kernel's own."""
        with self._faults.gather():
            model, self._scope.broken = validate(KernelModel, self._node, self._bindings, self._faults)
            if model.arch:
                with self._faults.gather():
                    targets = read_targets(model.arch, self._node["arch"])
            kernel = self._read(name, model, forced or targets)
        self._faults.raise_any()
        check_typical_sizes(kernel, self._scope)
        check_packed_outputs(kernel)
        check_reads_follow_writes(kernel, self._scope)
        return kernel

    def _read(self, name: str, model: KernelModel, targets: tuple[Target, ...]) -> Kernel:
        scope = self._scope
        self._declare_sizes(model)
        self._declare(model.inputs, "inputs")
        if scope.broken & {"sizes", "inputs", "outputs", "temporaries", "compute", "layout", "perm", "ranges"}:
            raise SpecError
        reader = ScheduleReader(scope, self._bindings, targets, self._faults)
        schedules, self.warnings = reader.read(model.schedule, self._node["schedule"]), reader.idle
        ranges = self._ranges(model)
        source = self._math(model)
        arguments = tuple(scope.values.values())
        self._declare_temporaries(model)
        if source.has_loops:
            from kernwright.spec.loops import read_program  # It imports islpy.

            program, formula = read_program(source, scope, ranges, self._faults)
            statements: tuple[Statement, ...] = ()
            used = program.free_indices if program else set()
        else:
            statements, formula = read_statements(source, scope, ranges, self._faults)
            program, used = None, {axis.name for statement in statements for axis in statement.all_axes}
        if not self._faults and not any(isinstance(a, Tensor) and a.is_output for a in arguments):
            raise spec_error(self._place, "the kernel has no outputs", "list what it writes under `outputs`")
        for index in sorted(ranges.keys() - used) if not self._faults else ():
            place = self._node["ranges"].key_place(index)
            self._faults.add(place, f"no statement has an index {index}", suggest(index, sorted(used)))
        return Kernel(
            name=name,
            sizes=tuple(scope.sizes.values()),
            fixed_sizes=scope.fixed,
            arguments=arguments,
            statements=statements,
            formula=formula,
            kind=Pin(model.kind, self._node["kind"].place) if model.kind else None,
            precision=model.precision,
            schedules=schedules,
            targets=targets,
            place=self._place,
            program=program,
        )

    def _declare_sizes(self, model: KernelModel) -> None:
        scope = self._scope
        for name, value in self._bindings.items():
            if isinstance(value, str) and (dtype := find_dtype(value)):
                scope.dtypes[name] = dtype
            elif isinstance(value, int):
                scope.fixed[name] = int(value)
        for name, size in model.sizes.items():
            with self._faults.gather():
                scope.broken.add(name)
                scope.check_new(name, self._node["sizes"].key_place(name))
                if isinstance(size, SizeModel):
                    scope.sizes[name] = read_size(name, size, self._node["sizes"][name])
                else:
                    scope.fixed[name] = size
                scope.broken.remove(name)
        if (plans := combinations(size.typical for size in scope.sizes.values())) > _MOST_PLANS:
            message = f"the typical sizes make {plans:,} combinations or more, over the limit of {_MOST_PLANS}"
            raise spec_error(self._node["sizes"].place, message, "list fewer values")

    def _declare(self, models: dict[str, TensorModel], key: str, shape: tuple[Poly, ...] | None = None) -> None:
        """Declares the inputs or the outputs. `shape` is what a shorthand gives its output."""
        for name, model in models.items():
            with self._faults.gather():
                if name in self._scope.broken and key == "outputs":
                    continue
                self._scope.broken.add(name)
                self._scope.values[name] = self._argument(name, model, key, shape)
                self._scope.broken.remove(name)

    def _declare_temporaries(self, model: KernelModel) -> None:
        scope, node = self._scope, self._node["temporaries"]
        for name, declared in model.temporaries.items():
            with self._faults.gather():
                scope.check_new(name, node.key_place(name))
                if name in model.ranges:
                    raise spec_error(node.key_place(name), f"'{name}' is already an index", "rename one of them")
                scope.broken.add(name)
                scope.values[name] = read_temporary(name, declared, node[name], scope)
                scope.broken.remove(name)
                scope.temporaries.add(name)

    def _argument(self, name: str, model: TensorModel, key: str, shape: tuple[Poly, ...] | None) -> Tensor | Scalar:
        node, place, scope = self._node[key][name], self._node[key].key_place(name), self._scope
        twin = scope.values.get(name) if key == "outputs" else None
        if not isinstance(twin, Tensor):
            scope.check_new(name, place)
        dtype, declared = read_type(model, node, scope)
        if declared is None and shape is None:
            if key == "outputs":
                raise spec_error(node.place, f"the output {name} has no shape", f"write it like `{dtype}[M, N]`")
            return read_scalar(name, dtype, model, node)
        tensor = read_tensor(name, dtype, declared if shape is None else shape, model, node, scope)  # type: ignore[arg-type]
        if key == "outputs" and tensor.is_packed and not tensor.is_dense:
            message = f"{name} has four-bit elements, so as an output it must be dense"
            raise spec_error(node.key_place("strides"), message, "remove `strides`")
        if declared is not None or model.strides:
            scope.declarations.setdefault(name, node)
        if declared is not None and declared != tensor.shape:
            fix = f"declare it so, or as just `{dtype}`; to crop or pad it, write `compute`"
            raise spec_error(node.place, f"the layout makes {name} {tensor}", fix)
        if isinstance(twin, Tensor):
            if replace(tensor, is_input=True, outside=twin.outside) != twin or tensor.outside not in (
                None,
                twin.outside,
            ):
                fix = "to update it in place, declare it alike in both; or else rename one"
                raise spec_error(node.place, f"{name} differs between `inputs` and `outputs`", fix)
            return replace(twin, is_output=True)
        return replace(tensor, is_input=key == "inputs", is_output=key == "outputs")

    def _ranges(self, model: KernelModel) -> dict[str, Poly]:
        ranges, node = {}, self._node["ranges"]
        for index, text in model.ranges.items():
            with self._faults.gather():
                self._scope.broken.add(index)
                self._scope.check_new(index, node.key_place(index))
                ranges[index] = self._scope.extent(Source(text.strip(), node[index].place_of))
        return ranges

    def _math(self, model: KernelModel) -> Source:
        """Declares the outputs, and gives the text of the statements."""
        given = [key for key in ("compute", "layout", "perm") if getattr(model, key) is not None]
        if len(given) > 1:
            message = f"`{given[0]}` and `{given[1]}` both say what the kernel does"
            raise spec_error(self._node.key_place(given[1]), message, "keep one of them")
        if not given:
            if self._faults:
                raise SpecError
            raise spec_error(self._place, "the kernel does nothing", "give it `compute`, `layout` or `perm`")
        if model.compute is None:
            return self._shorthand(model, self._node[given[0]].place)
        self._declare(model.outputs, "outputs")
        indent = len(model.compute) - len(model.compute.lstrip())
        text = model.compute.strip().replace("\r", " ")
        return Source(text, lambda offset: self._node["compute"].place_of(indent + offset))

    def _shorthand(self, model: KernelModel, place: Place) -> Source:
        scope = self._scope
        if self._faults and len(scope.values) != 1:
            raise SpecError
        tensor = next(iter(scope.values.values()), None)
        if len(scope.values) != 1 or len(model.outputs) > 1 or not isinstance(tensor, Tensor):
            fix = "list one tensor under `inputs` and at most one under `outputs`, or write `compute`"
            raise spec_error(place, "`layout` and `perm` move the only input to the only output", fix)
        if not model.outputs and scope.meaning("y"):
            fix = f"name it, as `outputs: {{out: {tensor.dtype}}}`"
            raise spec_error(place, "the output would be called y, but that name is taken", fix)
        outputs = model.outputs or {"y": TensorModel(type=tensor.dtype.name)}
        taken = {*scope.fixed, *scope.sizes, *scope.dtypes, *scope.values, *outputs, *model.ranges}
        if model.perm is not None:
            move = layouts.from_perm(model.perm, tensor, taken, place)
        else:
            text = model.layout or ""
            read_layout = layouts.from_tvm_layout if layouts.is_tvm_layout(text) else patterns.from_pattern
            move = read_layout(text, tensor, taken, scope, place)
        self._declare(outputs, "outputs", move.shape)
        return Source(move.statement(tensor.name, next(iter(outputs))), lambda _: place, is_shorthand=True)
