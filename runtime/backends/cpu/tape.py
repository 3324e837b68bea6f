"""Replaying a recorded numpy function in one native call. One interpreter serves all, so a load compiles no more.

A tape is int64: a header, then six words an instruction (operation, length, target and three operands). An operand
is a byte offset, then a bit that says whether it steps along, then the number of the array that it lies in.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from runtime.backends.cpu.algebra import exponentials, product, solve, weigh
from runtime.backends.cpu.builtins import Builtin, is_above, stock_of
from runtime.backends.cpu.language import DOUBLE, INT, POINTER, Function, Int, View
from runtime.backends.tracing import Shape, record
from sensors.routines import Formula

# The header: instructions, bytes of scratch, the operand of the truth value, a stock for the vector, and the sizes
# of up to five arguments.
_LENGTH, _SCRATCH_BYTES, _TRUTH, _STOCK, _SIZES = range(5)
_HEADER, _WORDS = _SIZES + 5, 6
_ABSOLUTE, _SCRATCH, _OUT, _ARGUMENTS = range(4)
_STEPS, _SHIFT = 8, 4
_AT_ONCE = 4  # doubles


def _maximum(f: Function, a: Any, b: Any) -> Any:
    """NaN if either is, as in numpy."""
    return f.ir.select(f.ir.fcmp_unordered(">", a, b), f.ir.select(f.ir.fcmp_ordered("==", b, b), a, b), b)


def _intrinsic(f: Function, name: str, a: Any) -> Any:
    return f.external(f"llvm.{name}.{'' if a.type is DOUBLE else f'v{_AT_ONCE}'}f64", a.type, a)


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "copy": lambda f, a, b, c: a,
    "add": lambda f, a, b, c: f.ir.fadd(a, b),
    "subtract": lambda f, a, b, c: f.ir.fsub(a, b),
    "multiply": lambda f, a, b, c: f.ir.fmul(a, b),
    "divide": lambda f, a, b, c: f.ir.fdiv(a, b),
    "maximum": lambda f, a, b, c: _maximum(f, a, b),
    "less_equal": lambda f, a, b, c: f.ir.uitofp(f.ir.fcmp_ordered("<=", a, b), a.type),
    "equal": lambda f, a, b, c: f.ir.uitofp(f.ir.fcmp_ordered("==", a, b), a.type),
    "where": lambda f, a, b, c: f.ir.select(f.ir.fcmp_unordered("!=", a, a.type(None)), b, c),
    "exp": lambda f, a, b, c: _intrinsic(f, "exp", a) if a.type is DOUBLE else exponentials(f, a),
    "sqrt": lambda f, a, b, c: _intrinsic(f, "sqrt", a),
}
_OPERATIONS = (*_ELEMENTWISE, "take", "max", "product", "weigh", "solve")


def assemble(formula: Formula, shapes: Sequence[Shape]) -> tuple[np.ndarray, list[Any]]:
    """The tape of a formula, and the constants whose addresses it holds."""
    values, (truth, vector) = record(formula, shapes)
    places: dict[int, int] = {}
    code, constants, scratch = list[int](), [], 0

    def emit(op: str, length: int, target: int, *operands: int) -> None:
        if length:
            code.extend([_OPERATIONS.index(op), length, target, *(operands * 3)[:3]])

    for value in values:
        operands = [places[id(part)] | _STEPS * (part.size > 1) for part in value.inputs]
        if value.op == "constant":
            constants.append(value.data)
            place = value.data.ctypes.data << _SHIFT | _ABSOLUTE
        elif value.op == "argument":
            place = _ARGUMENTS + value.data
        elif value.op == "view":
            place = places[id(value.inputs[0])] + (8 * value.data << _SHIFT)
        elif value is vector:
            place = _OUT
        else:
            place, scratch = scratch << _SHIFT | _SCRATCH, scratch + 8 * value.size
        places[id(value)] = place
        if value.op == "concatenate":
            for part, operand in zip(value.inputs, operands, strict=True):
                emit("copy", part.size, place, operand)
                place += 8 * part.size << _SHIFT
        elif value.op == "product":  # the third operand is the length of a row
            emit("product", value.size, place, *operands, value.inputs[1].size << _SHIFT)
        elif value.op == "weigh":  # the third operand is the count of rows
            emit("weigh", value.size, place, *operands, value.inputs[0].size << _SHIFT)
        elif value.op == "solve":  # in place, on copies
            work, scratch = scratch << _SHIFT | _SCRATCH, scratch + 8 * value.inputs[0].size
            for part, target, operand in zip(value.inputs, (work, place), operands, strict=True):
                emit("copy", part.size, target, operand)
            emit("solve", value.shape[1], place, work, work, len(value) << _SHIFT)
        elif value.op in _OPERATIONS:
            emit(value.op, value.inputs[0].size if value.op == "max" else value.size, place, *operands)
    if places[id(vector)] != _OUT:
        emit("copy", vector.size, _OUT, places[id(vector)] | _STEPS)
    constants.append(stock_of((vector.size,), np.float64))
    header = [len(code) // _WORDS, scratch, places[id(truth)], id(constants[-1])]
    header += map(math.prod, shapes)
    return np.array([*header, *[0] * (_HEADER - len(header)), *code], np.int64), constants


def write_interpreter(module: ir.Module) -> None:
    """Add `replay`, which is a Routine, and `attempt`, which is an Attempt."""
    interpret = _interpreter(module)
    f = Builtin(module, "replay")
    bases = f.stack(2 * _STEPS)
    with f.loop(f.count) as i:
        bases.set_word(i + _OUT, f.array(i).pointer)
    f.give(interpret(f.plan, bases))

    f = Builtin(module, "attempt")
    bases = f.stack(2 * _STEPS)
    with f.loop(f.count) as i:
        bases.set_word(i + _ARGUMENTS, f.doubles(i, f.plan.word(i + _SIZES)).pointer)
    out = f.new(f.plan.address(_STOCK))
    bases.set_word(_OUT, f.data(out).pointer)
    f.require(interpret(f.plan, bases), out)
    f.ir.ret(out.pointer)


def _interpreter(module: ir.Module) -> Function:
    f = Function(module, "interpret", "pp", ir.IntType(1))
    b, (tape, bases) = f.ir, f.arguments
    spares, sums = [f.stack(2 * _AT_ONCE) for _ in range(3)], [f.variable(DOUBLE(0)) for _ in range(4)]
    bases.set_word(_ABSOLUTE, POINTER(None))
    bases.set_word(_SCRATCH, f.stack(Int(f, b.lshr(tape.word(_SCRATCH_BYTES).value, INT(2)))).pointer)

    def locate(operand: Int) -> View:
        base = bases.address(Int(f, b.and_(operand.value, INT(_STEPS - 1))))
        return base.shifted(Int(f, b.lshr(operand.value, INT(_SHIFT + 2))))

    with f.loop(tape.word(_LENGTH)) as counter:
        op, length, *operands = (tape.word(counter * _WORDS + _HEADER + i) for i in range(_WORDS))
        out, *inputs = map(locate, operands)
        steps = [Int(f, b.lshr(b.and_(operand.value, INT(_STEPS)), INT(3))) for operand in operands[1:]]
        size, done = Int(f, b.lshr(operands[3].value, INT(_SHIFT))), b.append_basic_block()
        switch = b.switch(op.value, done)
        for number, name in enumerate(_OPERATIONS):
            b.position_at_end(block := b.append_basic_block())
            switch.add_case(number, block)
            if name == "product":
                product(sums, out, inputs[0], inputs[1], length, size)
            elif name == "weigh":
                weigh(out, inputs[0], inputs[1], size, length)
            elif name == "solve":
                solve(out, inputs[0], size, length)
            elif name == "max":
                first = [inputs[0].double(0)]
                out.set_word(0, *f.fold(length, first, lambda i, s: [_maximum(f, inputs[0].double(i), s[0])]))
            elif name == "take":
                with f.loop(length) as i:
                    out.set_word(i, inputs[0].double(Int(f, b.fptosi(inputs[1].double(i), INT))))
            else:
                _elementwise(f, _ELEMENTWISE[name], out, inputs, steps, length, spares)
            b.branch(done)
        b.position_at_end(done)
    b.ret(b.fcmp_ordered("!=", locate(tape.word(_TRUTH)).double(0), DOUBLE(0)))
    return f


def _elementwise(
    f: Function,
    operation: Callable[..., Any],
    out: View,
    inputs: list[View],
    steps: list[Int],
    length: Int,
    spares: list[View],
) -> None:
    b, wide = f.ir, ir.VectorType(DOUBLE, _AT_ONCE)
    with b.if_else(length.below(_AT_ONCE)) as (few, many):
        with few, f.loop(length) as i:
            out.set_word(i, operation(f, *(view.double(i * step) for view, step in zip(inputs, steps, strict=True))))
        with many:
            sources = []
            for view, step, spare in zip(inputs, steps, spares, strict=True):
                b.store(f.spread(view.double(0), _AT_ONCE), spare.pointer, align=8)
                sources.append((View(f, b.select(is_above(step, 0), view.pointer, spare.pointer)), step * 2))
            with f.loop(length, _AT_ONCE) as start:
                i = start.at_most(length - _AT_ONCE)
                values = (b.load(view.shifted(i * stride).pointer, typ=wide, align=8) for view, stride in sources)
                b.store(operation(f, *values), out.shifted(i * 2).pointer, align=8)
