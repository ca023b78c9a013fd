"""The table of element types."""

from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    name: str
    bits: int
    cuda: str
    numpy: str
    lowest: float
    highest: float
    precision: int = 0  # Significand bits, the hidden one included; 0 for integers.
    min_exponent: int = 0  # The smallest normal number is 2**min_exponent.
    header: str = ""

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def bytes(self) -> int:
        """Of one value on its own, as in a register or a NumPy array. For memory, see `Tensor.bits`."""
        return -(-self.bits // 8)

    @property
    def is_float(self) -> bool:
        return self.precision > 0

    @property
    def is_coded(self) -> bool:
        """Whether it is a struct of ours, whose bits no instruction takes as they are."""
        return self.bits < 8 or self is E8M0

    @property
    def has_nan(self) -> bool:
        return self.is_float and self.bits >= 8

    @property
    def saturates(self) -> bool:
        """Whether a store of a value out of range gives the nearest one in range, and not infinity."""
        return not self.is_float or self.bytes == 1


def _float(name: str, bits: int, cuda: str, numpy: str, top: float, digits: int, emin: int, h: str = "") -> DType:
    return DType(name, bits, cuda, numpy, -top, top, digits, emin, h)


def _signed(bits: int) -> DType:
    return DType(f"i{bits}", bits, f"int{bits}_t", f"int{bits}", -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _unsigned(bits: int) -> DType:
    return DType(f"u{bits}", bits, f"uint{bits}_t", f"uint{bits}", 0, 2**bits - 1)


F16 = _float("f16", 16, "__half", "float16", 65504.0, 11, -14, "cuda_fp16.h")
BF16 = _float("bf16", 16, "__nv_bfloat16", "bfloat16", 255 * 2.0**120, 8, -126, "cuda_bf16.h")
F32 = _float("f32", 32, "float", "float32", (2**24 - 1) * 2.0**104, 24, -126)
F64 = _float("f64", 64, "double", "float64", (2**53 - 1) * 2.0**971, 53, -1022)
E4M3 = _float("e4m3", 8, "__nv_fp8_e4m3", "float8_e4m3fn", 448.0, 4, -6, "cuda_fp8.h")
E5M2 = _float("e5m2", 8, "__nv_fp8_e5m2", "float8_e5m2", 57344.0, 3, -14, "cuda_fp8.h")
E2M1 = _float("e2m1", 4, "E2M1", "float4_e2m1fn", 6.0, 2, 0)
E8M0 = DType("e8m0", 8, "E8M0", "float8_e8m0fnu", 2.0**-127, 2.0**127, 1, -127)
I4, U4 = DType("i4", 4, "Int4", "int4", -8, 7), DType("u4", 4, "UInt4", "uint4", 0, 15)
I8, I16, I32, I64 = map(_signed, (8, 16, 32, 64))
U8, U16, U32, U64 = map(_unsigned, (8, 16, 32, 64))
BOOL = DType("bool", 8, "uint8_t", "bool", 0, 1)  # Not C++'s bool, of which a byte such as 255 is undefined.

DTYPES = {
    t.name: t for t in (F16, BF16, F32, F64, E4M3, E5M2, E2M1, E8M0, I4, U4, I8, U8, I16, U16, I32, U32, I64, U64, BOOL)
}
SCALAR_DTYPES = (F32, F64, I32, I64)

_SPELLINGS = (
    DTYPES
    | {dtype.numpy: dtype for dtype in DTYPES.values()}
    | {"half": F16, "float": F32, "single": F32, "double": F64, "short": I16, "int": I32, "long": I64}
    | {"fp16": F16, "fp32": F32, "fp64": F64}
)


def find_dtype(spelling: str) -> DType | None:
    """The dtype with this name, in our spelling, NumPy's or PyTorch's."""
    return _SPELLINGS.get(spelling.lower())
