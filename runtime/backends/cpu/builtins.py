"""Compiled functions that Python calls as it calls `len`: through ctypes, one call would cost more than its work.

They also make and read arrays themselves. With cold caches, a call of numpy from Python takes 20 microseconds.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import binding, ir

from runtime.backends.cpu.language import DOUBLE, FLOAT, INT, POINTER, Function, Index, Int, View, raw

# Words of an object, as the ABIs of Python and numpy fix them. A list's length and a float's value are at _DATA too.
_TYPE, _DATA, _AXES, _SHAPE, _STRIDES, _DTYPE, _FLAGS, _WEAK = 1, 2, 3, 4, 5, 7, 8, 9
_ITEMS = 3
_AS_NEW = 0x0505  # C-ordered, owning its data, aligned and writable
_SPARES = 2  # a caller still holds the last result while it asks for the next
_FASTCALL = 0x80
_PYTHON = ("PyBool_FromLong", "PyEval_SaveThread", "PyEval_RestoreThread", "Py_IncRef", "Py_DecRef")
_NEW_FROM_DESCR = 94  # its place in numpy's table of functions
_OBJECTS = {"none": None, "list": list, "float": float, "array": np.ndarray, "f8": np.dtype("f8"), "f4": np.dtype("f4")}
_C_INT, _TRUE = ir.IntType(32), ir.IntType(1)(1)


class _Definition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


class Builtin(Function):
    """A function of Python objects. `plan` is an int64 array that it was bound to."""

    def __init__(self, module: ir.Module, name: str) -> None:
        super().__init__(module, name, "ppi", POINTER)
        bound, self._objects, self.count = self.arguments
        self.plan = self.data(bound)

    def array(self, place: Index) -> View:
        return self.data(self._objects.address(place))

    def data(self, array: View) -> View:
        return array.address(_DATA)

    def new(self, stock: View) -> View:
        """An array from a `stock_of`. Without the memory for it, the function raises."""
        made = self.ir.call(
            self.ir.module.globals.get("from_stock") or _from_stock(self.ir.module).address, [raw(stock)]
        )
        with self.ir.if_then(self.ir.icmp_unsigned("==", made, POINTER(None)), likely=False):
            self.ir.ret(made)
        return View(self, made)

    def given_or_new(self, place: int, stock: View) -> View:
        """An optional argument, ready to be returned."""
        result = self.variable(POINTER(None))
        with self.ir.if_else(is_above(self.count, place)) as (given, absent):
            with given:
                self.ir.store(_held(self, self._objects.address(place).pointer), result)
            with absent:
                self.ir.store(self.new(stock).pointer, result)
        return View(self, self.ir.load(result))

    def doubles(self, place: Int, count: Int) -> View:
        """An argument as `count` doubles. Anything unusual makes it give None."""
        b, given = self.ir, self._objects.address(place)
        copy = self.stack(2 * (count + 1))
        result, is_array = self.variable(copy.pointer), _is(given, _TYPE, "array")
        with b.if_else(is_array) as (array, other):
            with array:
                self._read_array(given, count, copy, result)
            with other:
                self.require(_is(given, _TYPE, "list"))
                self.require(_equal(given.word(_DATA), count))
                with b.if_then(is_above(count, 0)), self.loop(count) as i:
                    self.require(_is(item := given.address(_ITEMS).address(i), _TYPE, "float"))
                    copy.set_word(i, item.double(_DATA))
        return View(self, b.load(result))

    def require(self, condition: Any, owned: View | None = None) -> None:
        """Otherwise drop `owned`, and give None."""
        with self.ir.if_then(self.ir.not_(condition), likely=False):
            if owned:
                self.external("Py_DecRef", ir.VoidType(), owned.pointer)
            self.ir.ret(_held(self, _object(self, "none")))

    def give(self, truth: Any) -> None:
        self.ir.ret(self.external("PyBool_FromLong", POINTER, self.ir.zext(truth, INT)))

    @contextmanager
    def letting_threads_run(self, condition: Any) -> Iterator[None]:
        state = self.variable(POINTER(None))
        with self.ir.if_then(condition):
            self.ir.store(self.external("PyEval_SaveThread", POINTER), state)
        yield
        with self.ir.if_then(condition):
            self.external("PyEval_RestoreThread", ir.VoidType(), self.ir.load(state))

    def _read_array(self, given: View, count: Int, copy: View, result: Any) -> None:
        b, is_double = self.ir, _is(given, _DTYPE, "f8")
        self.require(_equal(given.integer(2 * _AXES), 1))
        self.require(_equal(given.address(_SHAPE).word(0), count))
        self.require(b.or_(is_double, _is(given, _DTYPE, "f4")))
        first, stride = Int(self, b.ptrtoint(self.data(given).pointer, INT)), given.address(_STRIDES).word(0)
        in_place = b.and_(is_double, _equal(stride, 8))
        b.store(b.select(in_place, self.data(given).pointer, copy.pointer), result)
        with b.if_then(b.and_(b.not_(in_place), is_above(count, 0))), self.loop(count) as i:
            place = b.inttoptr((first + i * stride).value, POINTER)
            with b.if_else(is_double) as (wide, narrow):
                with wide:
                    copy.set_word(i, b.load(place, typ=DOUBLE, align=1))
                with narrow:
                    copy.set_word(i, b.fpext(b.load(place, typ=FLOAT, align=1), DOUBLE))


def stock_of(shape: tuple[int, ...], dtype: type) -> list[Any]:
    """A pattern, and the last arrays made from it. As with the tuples of `zip`, one that nobody holds serves again."""
    return [np.broadcast_to(dtype(0), shape), *[None] * _SPARES]


def _from_stock(module: ir.Module) -> Function:
    f = Function(module, "from_stock", "p", POINTER)
    b, items, null = f.ir, f.arguments[0].address(_ITEMS), POINTER(None)
    pattern = items.address(0)
    axes, shape, dtype = pattern.integer(2 * _AXES), pattern.address(_SHAPE), pattern.address(_DTYPE).pointer
    with f.loop(_SPARES) as i:
        spare = items.address(i + 1)
        with b.if_then(b.and_(_is(spare, _TYPE, "array"), _equal(spare.integer(0), 1))):  # its count of references
            flags = Int(f, b.and_(spare.integer(2 * _FLAGS).value, INT(_AS_NEW)))
            facts = [_equal(flags, _AS_NEW), _equal(spare.word(_WEAK), 0), _equal(spare.integer(2 * _AXES), axes)]
            with b.if_then(reduce(b.and_, facts, b.icmp_unsigned("==", spare.address(_DTYPE).pointer, dtype))):
                sizes = spare.address(_SHAPE)
                (same,) = f.fold(axes, [_TRUE], lambda j, s: [b.and_(s[0], _equal(sizes.word(j), shape.word(j)))])
                with b.if_then(same):
                    b.ret(_held(f, spare.pointer))
    arguments = _held(f, dtype), b.trunc(axes.value, _C_INT), shape.pointer, null, null, _C_INT(0), null
    made = f.external("new_array", POINTER, _object(f, "array"), *arguments)
    with b.if_then(b.icmp_unsigned("!=", made, null)):
        oldest = items.address(_SPARES).pointer
        for place in range(_SPARES, 0, -1):
            items.set_word(place, items.address(place - 1).pointer if place > 1 else _held(f, made))
        f.external("Py_DecRef", ir.VoidType(), oldest)
    b.ret(made)
    return f


def _is(given: View, word: int, name: str) -> Any:
    return given.code.ir.icmp_unsigned("==", given.address(word).pointer, _object(given.code, name))


def _equal(a: Int, b: Index) -> Any:
    return a.code.ir.icmp_signed("==", a.value, raw(b))


def _object(f: Function, name: str) -> Any:
    symbol = f.ir.module.globals.get(f"python_{name}") or ir.GlobalVariable(f.ir.module, INT, f"python_{name}")
    symbol.type = POINTER
    return symbol


def _held(f: Function, pointer: Any) -> Any:
    f.external("Py_IncRef", ir.VoidType(), pointer)
    return pointer


def link_python() -> None:
    """Call before loading a module that holds a Builtin. Raises OSError where objects are laid out otherwise."""
    array, items = np.zeros(3), [0.5]
    facts = (array, _TYPE, id(np.ndarray)), (array, _DATA, array.ctypes.data), (array, _DTYPE, id(_OBJECTS["f8"]))
    if object.__basicsize__ != 8 * _DATA or any(_word(id(item), word) != value for item, word, value in facts):
        raise OSError("this Python or numpy lays out its objects in an unknown way")
    if _word(id(items), _DATA) != 1 or _word(_word(id(items), _ITEMS), 0) != id(items[0]):
        raise OSError("this Python lays out its lists in an unknown way")
    for name in _PYTHON:
        binding.add_symbol(name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
    for name, item in _OBJECTS.items():
        binding.add_symbol(f"python_{name}", id(item))
    opened = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    table = opened(("PyCapsule_GetPointer", ctypes.pythonapi))(np.empty.__self__._ARRAY_API, None)  # type: ignore[attr-defined]
    binding.add_symbol("new_array", _word(table, _NEW_FROM_DESCR))


def binder(engine: binding.ExecutionEngine, name: str) -> Callable[[np.ndarray, object], Callable[..., Any]]:
    """`bind(plan, keep)` gives a callable, which keeps alive `keep`: the arrays whose addresses the plan holds."""
    definition = _Definition(b"kernel", engine.get_function_address(name), _FASTCALL)
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)
    make = new(("PyCFunction_NewEx", ctypes.pythonapi))
    for lasting in (definition, engine):  # Python reads a definition even while it frees the function
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(lasting))
    return lambda plan, keep: make(ctypes.addressof(definition), plan, keep)


def is_above(a: Int, b: Index) -> Any:
    return a.code.ir.icmp_signed(">", a.value, raw(b))


def _word(address: int, index: int) -> int:
    return ctypes.c_uint64.from_address(address + 8 * index).value
