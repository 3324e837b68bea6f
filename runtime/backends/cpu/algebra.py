"""The larger operations of a tape: on C-ordered float64 matrices, and the exponential."""

import math
from typing import Any

from llvmlite import ir

from runtime.backends.cpu.builtins import is_above
from runtime.backends.cpu.language import DOUBLE, INT, Function, Int, View

_LANES = 8
_LOG_2 = 0.6931471803691238, 1.9082149292705877e-10  # in two parts, of which the first has exact multiples
_TERMS = 14


def product(sums: list[Any], out: View, rows: View, vector: View, height: Int, width: Int) -> None:
    """Four rows at a time, which share the loads of the vector. At the bottom the last row is computed again."""
    f, b, wide = out.code, out.code.ir, ir.VectorType(DOUBLE, _LANES)
    whole = Int(f, b.and_(width.value, INT(-_LANES)))
    with f.loop(height, len(sums)) as top:
        lines = [(top + i).at_most(height - 1) for i in range(len(sums))]
        starts = [rows.shifted(line * width * 2) for line in lines]

        def step(kind: Any, name: str, j: Int, totals: list[Any]) -> list[Any]:
            x, *others = (b.load(view.shifted(j * 2).pointer, typ=kind, align=8) for view in (vector, *starts))
            return [f.external(name, kind, row, x, total) for row, total in zip(others, totals, strict=True)]

        for total in sums:
            b.store(DOUBLE(0), total)
        with b.if_then(is_above(whole, 0)):
            zeros = [wide([0.0] * _LANES)] * len(sums)
            lanes = f.fold(whole, zeros, lambda j, s: step(wide, f"llvm.fmuladd.v{_LANES}f64", j, s), _LANES)
            for total, part in zip(sums, lanes, strict=True):
                name = f"llvm.vector.reduce.fadd.v{_LANES}f64"
                b.store(f.external(name, DOUBLE, DOUBLE(-0.0), part, fastmath=["reassoc"]), total)
        with b.if_then(whole.below(width)):
            first = [b.load(total) for total in sums]
            ends = f.fold(width - whole, first, lambda j, s: step(DOUBLE, "llvm.fmuladd.f64", j + whole, s))
            for total, end in zip(sums, ends, strict=True):
                b.store(end, total)
        for line, total in zip(lines, sums, strict=True):
            out.set_word(line, b.load(total))


def weigh(out: View, weights: View, rows: View, height: Int, width: Int) -> None:
    f = out.code
    with f.loop(width) as j:
        out.set_word(j, DOUBLE(0))
    with f.loop(height) as i:
        _add(out, weights.double(i), rows.shifted(i * width * 2), width)


def solve(rows: View, matrix: View, height: Int, width: Int) -> None:
    """By Gauss and Jordan, in place. A positive definite matrix needs no exchange of rows."""
    f, b = rows.code, rows.code.ir
    with f.loop(height) as k, f.loop(height) as i, b.if_then(b.icmp_signed("!=", i.value, k.value)):
        factor = b.fneg(b.fdiv(matrix.double(i * height + k), matrix.double(k * height + k)))
        for part, size in ((matrix, height), (rows, width)):
            _add(part.shifted(i * size * 2), factor, part.shifted(k * size * 2), size)
    with f.loop(height) as i:
        factor = b.fdiv(DOUBLE(1), matrix.double(i * height + i))
        with f.loop(width) as j:
            rows.set_word(i * width + j, b.fmul(rows.double(i * width + j), factor))


def _add(out: View, factor: Any, row: View, width: Int) -> None:
    """out += factor * row"""
    f, b, wide = out.code, out.code.ir, ir.VectorType(DOUBLE, _LANES)
    whole = Int(f, b.and_(width.value, INT(-_LANES)))
    with b.if_then(b.fcmp_unordered("!=", factor, DOUBLE(0))):
        with b.if_then(is_above(whole, 0)), f.loop(whole, _LANES) as j:
            term, total = (b.load(view.shifted(j * 2).pointer, typ=wide, align=8) for view in (row, out))
            total = f.external(f"llvm.fmuladd.v{_LANES}f64", wide, f.spread(factor, _LANES), term, total)
            b.store(total, out.shifted(j * 2).pointer, align=8)
        with b.if_then(whole.below(width)), f.loop(width - whole) as j:
            out.set_word(whole + j, b.fadd(out.double(whole + j), b.fmul(factor, row.double(whole + j))))


def exponentials(f: Function, x: Any) -> Any:
    """Of a vector, to the last bit or two. The C library takes one number at a time."""
    b, kind, count = f.ir, x.type, x.type.count
    words = ir.VectorType(INT, count)

    def every(number: float) -> Any:
        return kind([float(number)] * count)

    def fma(*terms: Any) -> Any:
        return f.external(f"llvm.fmuladd.v{count}f64", kind, *terms)

    for sign, bound in (("<", every(-750)), (">", every(750))):  # NaN passes
        x = b.select(b.fcmp_ordered(sign, x, bound), bound, x)
    power = f.external(f"llvm.rint.v{count}f64", kind, b.fmul(x, every(1 / math.log(2))))
    for part in _LOG_2:
        x = fma(power, every(-part), x)
    total = every(1 / math.factorial(_TERMS - 1))
    for term in reversed(range(_TERMS - 1)):
        total = fma(total, x, every(1 / math.factorial(term)))
    half = f.external(f"llvm.rint.v{count}f64", kind, b.fmul(power, every(0.5)))
    for part in (half, b.fsub(power, half)):  # 2 to the whole power may be out of range
        exponent = b.bitcast(b.fadd(part, every(2**52 + 1023)), words)
        total = b.fmul(total, b.bitcast(b.shl(exponent, words([52] * count)), kind))
    return total
