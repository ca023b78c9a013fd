"""The keys of a spec and the form of their values. What the values mean is checked elsewhere.

The descriptions are what an editor shows.
"""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag, WithJsonSchema

from kernwright.ir.targets import TARGETS
from kernwright.spec.document import scalar_value


def _unquoted(value: Any) -> Any:
    return scalar_value(value.strip()) if isinstance(value, str) else value


def _number(value: Any) -> Any:
    if isinstance(value := _unquoted(value), bool):
        raise ValueError("expected a number")
    return value


def listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def long_form(value: Any) -> Any:
    return value if isinstance(value, dict) else {"type": value}


def as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int) and not isinstance(value, bool) else value


Integer = Annotated[int, Field(ge=-(2**62), le=2**62), BeforeValidator(_number)]
Positive = Annotated[int, Field(ge=1, le=2**62), BeforeValidator(_number)]
Extent = Annotated[str, BeforeValidator(as_text)]
TargetNames = Annotated[
    list[Annotated[str, WithJsonSchema({"enum": list(TARGETS)})]], Field(min_length=1), BeforeValidator(listed)
]
Unquoted = Annotated[Any, BeforeValidator(_unquoted)]

# Picks the branch of a union by the value's form, so that an error speaks of that branch alone.
_BY_FORM = Discriminator(lambda value: "(mapping)" if isinstance(value, dict) else "(other)")
_MAPPING, _OTHER = Tag("(mapping)"), Tag("(other)")
Tile = Annotated[Annotated[list[Positive], _OTHER] | Annotated[dict[str, Positive], _MAPPING], _BY_FORM]
_BY_LENGTH = Discriminator(lambda value: "(list)" if isinstance(value, list) else "(other)")
_Sides = Annotated[list[Positive], Field(min_length=1), Tag("(list)")]
Cluster = Annotated[
    Annotated[Positive, _OTHER] | _Sides, _BY_LENGTH, AfterValidator(lambda value: 1 if value == [1, 1] else value)
]
Tree = Annotated[Annotated[str, _OTHER] | Annotated[dict[str, Any], _MAPPING], _BY_FORM]


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class SizeModel(Model):
    typical: Annotated[list[Integer], Field(min_length=1), BeforeValidator(listed)] = Field(
        description="The value to plan for; or a list of values, which each get a plan."
    )
    min: Integer = Field(0, description="The least value that a launch may give.")
    max: Integer = Field(2**31 - 1, description="The greatest value that a launch may give.")
    multiple_of: Positive = Field(1, description="What every value must be a multiple of.")


class TemporaryModel(Model):
    type: str = Field(description="A dtype and a shape, as f16[M, 128]; or a dtype alone, for a scalar.")
    outside: Unquoted = Field(
        default=None,
        description="What a read past an edge gives: a number, clamp, wrap, reflect or symmetric.",
        examples=[0, "clamp", "wrap", "reflect", "symmetric"],
    )


class TensorModel(TemporaryModel):
    strides: list[Extent] | None = Field(default=None, description="In elements, one for each axis.")
    align: Positive | None = Field(default=None, description="The bytes to which the pointer must be aligned.")


class ScheduleModel(Model):
    when: dict[str, Unquoted] = Field({}, description="The target, typical sizes or `each` values that this is for.")
    unroll: bool | None = Field(None, description="Whether tile copies are unrolled, or kept as loops.")
    stages: Positive | None = Field(None, description="The depth of the circular buffer; 1 is none.")
    tile: Tile | None = Field(
        None, description="[rows, columns] for a transpose, [m, n, k] for a gemm, and otherwise {index: size}."
    )
    threads: Positive | None = Field(None, description="Threads in a block of a transpose or a pipeline.")
    warps: Positive | None = Field(None, description="Warps in a block of a gemm.")
    split_k: Positive | None = Field(None, description="The parts into which a gemm's sum is split.")
    cluster: Cluster | None = Field(None, description="A gemm's blocks that share loads: a count, or [m, n].")
    register_tile: dict[str, Positive] | None = Field(None, description="For loops: a thread's share of each index.")
    order: list[str] | None = Field(None, description="For loops: their variables, the outermost first.")
    separate: bool | None = Field(None, description="For loops: whether full tiles have code apart from partial ones.")
    tree: Tree | None = Field(None, description="For loops: a whole schedule tree, in isl's YAML form.")


Tensors = dict[str, Annotated[TensorModel, BeforeValidator(long_form)]]


class KernelModel(Model):
    sizes: dict[str, Annotated[Annotated[Integer, _OTHER] | Annotated[SizeModel, _MAPPING], _BY_FORM]] = Field(
        {}, description="Each name's fixed value; or {typical: ...} for a size that is given at launch."
    )
    inputs: Tensors = Field({}, description="The tensors and scalars that are read, as `x: f16[M, K]`.")
    outputs: Tensors = Field({}, description="The tensors that are written. One that is also an input is updated.")
    temporaries: dict[str, Annotated[TemporaryModel, BeforeValidator(long_form)]] = Field(
        {}, description="Tensors that statements write and read, and that are not arguments."
    )
    compute: str | None = Field(None, description="The math, as `y[m, n] = relu(sum(x[m, k] * w[n, k]))`.")
    layout: str | None = Field(None, description="A move of the only input, as `NCHW -> NHWC` or an einops pattern.")
    perm: list[Integer] | None = Field(None, description="A move of the only input, as by numpy.transpose.")
    ranges: dict[str, Extent] = Field({}, description="The extent of each index that no shape gives.")
    kind: Literal["transpose", "gemm", "attention", "pipeline", "loops"] | None = Field(
        None, description="The family that must take this kernel. It is inferred when absent."
    )
    precision: Literal["f32", "tf32x3", "tf32"] = Field("f32", description="For products of f32 matrices.")
    schedule: Annotated[list[ScheduleModel], BeforeValidator(listed)] = Field([], description="Pins for the planner.")
    each: dict[str, Any] = Field({}, description="One kernel for each combination, as of {T: [f16, bf16]}.")
    arch: TargetNames | None = Field(None, description="This kernel's targets, in place of the file's.")


class FileModel(Model):
    arch: TargetNames | None = Field(None, description="The targets; by default sm_80 and sm_90.")
    kernels: dict[str, Any] = Field(min_length=1, description="Each kernel, under the name of its C function.")
