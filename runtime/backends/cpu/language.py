"""Just enough on top of llvmlite, numba's code generator, to write vector loops in Python.

numba itself takes longer to import than the runtime may take to start, and does not keep a matrix tile in registers.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding, ir

LANES = 16  # floats in a vector: one register with AVX-512, two with AVX2, four with NEON
INT, FLOAT, DOUBLE, POINTER = ir.IntType(64), ir.FloatType(), ir.DoubleType(), ir.PointerType()
VECTOR = ir.VectorType(FLOAT, LANES)
_LANE = ir.IntType(32)


@dataclass(frozen=True)
class Int:
    """An integer known only when the code runs."""

    code: "Function"
    value: Any

    def __add__(self, other: "Index") -> "Int":
        return self if other == 0 else Int(self.code, self.code.ir.add(self.value, raw(other)))

    def __sub__(self, other: "Index") -> "Int":
        return Int(self.code, self.code.ir.sub(self.value, raw(other)))

    def __rsub__(self, other: "Index") -> "Int":
        return Int(self.code, self.code.ir.sub(raw(other), self.value))

    def __mul__(self, other: "Index") -> "Int":
        return self if other == 1 else Int(self.code, self.code.ir.mul(self.value, raw(other)))

    def below(self, other: "Index") -> Any:
        return self.code.ir.icmp_signed("<", self.value, raw(other))

    def at_most(self, other: "Index") -> "Int":
        return Int(self.code, self.code.ir.select(self.below(other), self.value, raw(other)))

    __radd__, __rmul__ = __add__, __mul__


Index = Int | int


def raw(value: Any) -> Any:
    """The llvmlite value of an Index, or of a View's first element."""
    if isinstance(value, int):
        return INT(value)
    return value.pointer if isinstance(value, View) else value.value


@dataclass(frozen=True)
class View:
    """A strided window on float32 memory, indexed like an array. Strides count floats."""

    code: "Function"
    pointer: Any
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()

    def __getitem__(self, index: Index) -> "View":
        return View(self.code, self.shifted(index * self.strides[0]).pointer, self.shape[1:], self.strides[1:])

    def part(self, start: Index, length: int) -> "View":
        """Along the first axis."""
        return replace(self.shifted(start * self.strides[0]), shape=(length, *self.shape[1:]))

    def shifted(self, floats: Index) -> "View":
        return (
            self
            if floats == 0
            else replace(self, pointer=self.code.ir.gep(self.pointer, [raw(floats)], source_etype=FLOAT))
        )

    def transposed(self, *order: int) -> "View":
        return replace(self, shape=tuple(self.shape[i] for i in order), strides=tuple(self.strides[i] for i in order))

    def dense(self, *shape: int) -> "View":
        """The same memory as a C-ordered array."""
        return replace(self, shape=shape, strides=tuple(math.prod(shape[i + 1 :]) for i in range(len(shape))))

    def load(self) -> Any:
        return self.code.ir.load(self.pointer, typ=VECTOR, align=4)

    def broadcast(self) -> Any:
        """The first float, in every lane."""
        return self.code.spread(self.code.ir.load(self.pointer, typ=FLOAT), LANES)

    def store(self, value: Any) -> None:
        self.code.ir.store(value, self.pointer, align=4)

    def prefetch(self, writing: bool = False) -> None:
        self.code.external("llvm.prefetch.p0", ir.VoidType(), self.pointer, _LANE(int(writing)), _LANE(3), _LANE(1))

    def prefetch_all(self) -> None:
        """Of a dense array."""
        with self.code.loop(math.prod(self.shape), 16) as i:
            self.shifted(i).prefetch()

    def place(self, index: Index, last: Int) -> Int:
        """An int32 that is held between 0 and `last`, whatever bit of it has flipped."""
        given, b = self.integer(index).value, self.code.ir
        return Int(self.code, b.select(b.icmp_unsigned("<", given, last.value), given, last.value))

    def integer(self, index: Index) -> Int:
        """The same memory as int32."""
        return Int(self.code, self.code.ir.sext(self.code.ir.load(self.shifted(index).pointer, typ=_LANE), INT))

    # The same memory as 64-bit words, each as wide as two floats.

    def word(self, index: Index) -> Int:
        return Int(self.code, self.code.ir.load(self.shifted(index * 2).pointer, typ=INT))

    def double(self, index: Index) -> Any:
        return self.code.ir.load(self.shifted(index * 2).pointer, typ=DOUBLE)

    def address(self, index: Index) -> "View":
        return View(self.code, self.code.ir.load(self.shifted(index * 2).pointer, typ=POINTER))

    def set_word(self, index: Index, value: Any) -> None:
        self.code.ir.store(value, self.shifted(index * 2).pointer)


class Function:
    """A function being written. `signature` has a letter for each argument: p for a pointer, i for an integer."""

    def __init__(self, module: ir.Module, name: str, signature: str, result: Any = None) -> None:
        types = [POINTER if letter == "p" else INT for letter in signature]
        self._function = ir.Function(module, ir.FunctionType(result or ir.VoidType(), types), name)
        self.ir = ir.IRBuilder(self._function.append_basic_block())
        self.arguments: list[Any] = [(View if a.type is POINTER else Int)(self, a) for a in self._function.args]

    def __call__(self, *arguments: Any) -> Any:
        """Call this function from the one that the first argument belongs to."""
        return arguments[0].code.ir.call(self._function, [raw(argument) for argument in arguments])

    @property
    def address(self) -> Any:
        return self._function

    def call_at(self, address: Int, *arguments: Any) -> None:
        values = [raw(argument) for argument in arguments]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        self.ir.call(self.ir.inttoptr(address.value, kind.as_pointer()), values)

    def variable(self, first: Any) -> Any:
        """A place on the stack. Make it before the first loop."""
        self.ir.store(first, place := self.ir.alloca(first.type))
        return place

    def stack(self, floats: Index) -> View:
        """Memory that lasts until the function returns."""
        place = self.ir.alloca(FLOAT, raw(floats))
        place.align, place.type = 64, POINTER
        return View(self, place)

    def end(self) -> "Function":
        self.ir.ret_void()
        return self

    @contextmanager
    def loop(self, stop: Index, step: int = 1) -> Iterator[Int]:
        """From 0 up to `stop`, which must be positive."""
        before, body = self.ir.block, self.ir.append_basic_block()
        self.ir.branch(body)
        self.ir.position_at_end(body)
        counter = Int(self, self.ir.phi(INT))
        yield counter
        following, after = counter + step, self.ir.append_basic_block()
        counter.value.add_incoming(INT(0), before)
        counter.value.add_incoming(following.value, self.ir.block)
        self.ir.cbranch(following.below(stop), body, after)
        self.ir.position_at_end(after)

    def fold(
        self, stop: Index, first: Sequence[Any], body: Callable[[Int, list[Any]], list[Any]], step: int = 1
    ) -> list[Any]:
        """A loop that carries values in registers."""
        before = self.ir.block
        with self.loop(stop, step) as index:
            carried = [self.ir.phi(start.type) for start in first]
            results = body(index, carried)
            for phi, start, result in zip(carried, first, results, strict=True):
                phi.add_incoming(start, before)
                phi.add_incoming(result, self.ir.block)
        return results

    def unless_zero(self, count: Int, first: Sequence[Any], body: Callable[[], Sequence[Any]]) -> list[Any]:
        """The values that `body` gives, or `first` if `count` is zero."""
        before = self.ir.block
        with self.ir.if_then(self.ir.icmp_signed("!=", count.value, INT(0))):
            results, after = body(), self.ir.block
        merged = [self.ir.phi(start.type) for start in first]
        for phi, start, result in zip(merged, first, results, strict=True):
            phi.add_incoming(start, before)
            phi.add_incoming(result, after)
        return merged

    def external(self, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
        """Call an LLVM intrinsic or a C library function."""
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        module = self._function.module
        return self.ir.call(module.globals.get(name) or ir.Function(module, kind, name), arguments, **options)

    def fma(self, a: Any, b: Any, c: Any) -> Any:
        return self.external(f"llvm.fmuladd.v{LANES}f32", VECTOR, a, b, c)

    def spread(self, number: Any, count: int) -> Any:
        return self.lanes(self.ir.insert_element(ir.VectorType(number.type, 1)(None), number, _LANE(0)), [0] * count)

    def lanes(self, vector: Any, picked: Sequence[int]) -> Any:
        return self.ir.shuffle_vector(vector, vector, ir.VectorType(_LANE, len(picked))(list(picked)))

    def splat(self, number: float) -> Any:
        return VECTOR([FLOAT(float(number))] * LANES)


def padded(count: int, unit: int = LANES) -> int:
    return -(-count // unit) * unit


def aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Float32, starting on a cache line."""
    size = math.prod(shape)
    memory = np.zeros(size + 16, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][:size].reshape(shape)


@cache
def host_processor() -> tuple[str, str]:
    return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


def vector_registers() -> int:
    """How many vectors the registers hold: AVX-512's, or those of AVX2 or NEON."""
    return 32 if "+avx512f" in host_processor()[1] else 8
