"""Kernels that read a field at listed points: interpolation, and the extremes of regions."""

from typing import Any

from llvmlite import ir

from runtime.backends.cpu.builtins import Builtin, is_above
from runtime.backends.cpu.language import DOUBLE, FLOAT, LANES, Int


def write_blend(module: ir.Module) -> None:
    """Add `blend(out, source)`: out[i] = the sum over j of shares[i, j] * source[taps[i, j]], for rows of any width.

    The plan holds the addresses of int32 taps and float32 shares, their shape, and the width. A row wider than 1 is
    done in whole vectors, so both arrays need LANES floats to spare.
    """
    f = Builtin(module, "blend")
    b, out, source = f.ir, f.array(0), f.array(1)
    taps, shares, (count, each, width) = f.plan.address(0), f.plan.address(1), map(f.plan.word, (2, 3, 4))
    with b.if_else(is_above(width, 1)) as (rows, numbers):
        with rows, f.loop(count) as i, f.loop(width, LANES) as column:

            def add_row(j: Int, sums: list[Any]) -> list[Any]:
                row = source.shifted(taps.integer(i * each + j) * width + column)
                return [f.fma(shares.shifted(i * each + j).broadcast(), row.load(), sums[0])]

            out.shifted(i * width + column).store(*f.fold(each, [f.splat(0)], add_row))
        with numbers, f.loop(count) as i:

            def add(j: Int, sums: list[Any]) -> list[Any]:
                pair = shares.shifted(i * each + j), source.shifted(taps.integer(i * each + j))
                return [b.fadd(sums[0], b.fmul(*(b.load(view.pointer, typ=FLOAT) for view in pair)))]

            out.shifted(i).store(*f.fold(each, [FLOAT(0)], add))
    f.give(ir.IntType(1)(1))


def write_extremes(module: ir.Module) -> None:
    """Add `extremes(out, field, sigma)`, as `Host.extremes` defines it.

    The plan holds the addresses of int32 points, of int64 starts that end with their count, and of the float64 reach;
    then the count of groups.
    """
    f = Builtin(module, "extremes")
    b, (out, field, sigma) = f.ir, map(f.array, range(3))
    points, starts, reach, count = f.plan.address(0), f.plan.address(1), f.plan.address(2).double(0), f.plan.word(3)

    def pick(sign: str, a: Any, so_far: Any) -> Any:
        return b.select(b.fcmp_ordered(sign, a, so_far), a, so_far)

    with f.loop(count) as group:
        start = starts.word(group)

        def step(i: Int, s: list[Any]) -> list[Any]:
            point = points.integer(start + i)
            value, width = (b.fpext(b.load(a.shifted(point).pointer, typ=FLOAT), DOUBLE) for a in (field, sigma))
            low, high = b.fsub(value, b.fmul(reach, width)), b.fadd(value, b.fmul(reach, width))
            return [
                pick("<", value, s[0]),
                pick(">", value, s[1]),
                b.fadd(value, s[2]),
                pick("<", low, s[3]),
                pick(">", high, s[4]),
            ]

        first = [DOUBLE(float(number)) for number in ("inf", "-inf", "0", "inf", "-inf")]
        for row, value in enumerate(f.fold(starts.word(group + 1) - start, first, step)):
            out.set_word(count * row + group, value)
    f.give(ir.IntType(1)(1))
