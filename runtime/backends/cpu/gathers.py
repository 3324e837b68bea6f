"""Kernels that read an array at listed places: the operator's first channel, interpolation, and regions' extremes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from runtime.backends.cpu.builtins import Builtin, is_above
from runtime.backends.cpu.jobs import JOB
from runtime.backends.cpu.language import DOUBLE, FLOAT, INT, LANES, VECTOR, Function, Int

RUN = 8  # consecutive points that `extremes` takes at once


def write_pick(module: ir.Module) -> None:
    """Add the job `pick`: out[i] = vector[places[i]]. Its table holds their addresses, and the last place."""
    f = Function(module, "pick", JOB)
    table, _, call, count, _ = f.arguments
    out, places, vector = table.address(0), table.address(1), call.address(0)
    with f.loop(count) as i:
        out.shifted(i).store(f.ir.fptrunc(vector.double(places.place(i, table.word(2))), FLOAT))
    f.end()


def write_blend(module: ir.Module) -> None:
    """Add the job `blend`: out[i] = the sum over j of shares[i, j] * source[taps[i, j]], for rows of any width.

    Its table holds the addresses of out, source, int32 taps and float32 shares; their shape; the width; the last tap.
    A row wider than 1 is done in whole vectors. Its argument is the count of rows in a job.
    """
    f = Function(module, "blend", JOB)
    b, (table, _, _, size, job) = f.ir, f.arguments
    (out, source, taps, shares), (total, each, width, last) = map(table.address, range(4)), map(table.word, range(4, 8))
    count = (total - job * size).at_most(size)
    with b.if_else(is_above(width, 1)) as (rows, numbers):
        with rows, f.loop(count) as row, f.loop(width, LANES) as left:
            i, column = job * size + row, left.at_most(width - LANES)

            def add_row(j: Int, sums: list[Any]) -> list[Any]:
                row = source.shifted(taps.place(i * each + j, last) * width + column)
                return [f.fma(shares.shifted(i * each + j).broadcast(), row.load(), sums[0])]

            out.shifted(i * width + column).store(*f.fold(each, [f.splat(0)], add_row))
        with numbers, f.loop(count) as row:
            i = job * size + row

            def add(j: Int, sums: list[Any]) -> list[Any]:
                pair = shares.shifted(i * each + j), source.shifted(taps.place(i * each + j, last))
                return [b.fadd(sums[0], b.fmul(*(b.load(view.pointer, typ=FLOAT) for view in pair)))]

            out.shifted(i).store(*f.fold(each, [FLOAT(0)], add))
    f.end()


def write_finite(module: ir.Module) -> None:
    """Add `finite(values)`, for at least LANES floats. The plan holds their count."""
    f = Builtin(module, "finite")
    b, values, count = f.ir, f.array(0), f.plan.word(0)
    words = ir.VectorType(ir.IntType(32), LANES)

    def step(i: Int, so_far: list[Any]) -> list[Any]:
        some = values.shifted(i.at_most(count - LANES)).load()
        return [b.or_(so_far[0], b.bitcast(b.fsub(some, some), words))]  # zero, or NaN

    (bits,) = f.fold(count, [words(None)], step, LANES)
    whole = b.bitcast(b.fcmp_unordered("uno", b.bitcast(bits, VECTOR), f.splat(0)), ir.IntType(LANES))
    f.give(b.icmp_unsigned("==", whole, whole.type(0)))


def runs_of(groups: Sequence[np.ndarray], points: int) -> list[np.ndarray]:
    """(runs, 2) int32: where each starts, and a bit for each point that counts. Then each group's first run."""
    found = []
    for group in groups:
        starts = np.minimum(group // RUN * RUN, points - RUN)
        distinct, which = np.unique(starts, return_inverse=True)
        found.append(np.column_stack([distinct, np.bincount(which, 1 << (group - starts))]).astype(np.int32))
    return [np.concatenate(found), np.cumsum([0, *map(len, found)], dtype=np.int64)]


def write_extremes(module: ir.Module) -> None:
    """Add `extremes(field, sigma)`, as `Host.extremes` defines it, for at least RUN points.

    The plan holds the addresses of the arrays of `runs_of`, of the float64 reach, and of a stock for the result;
    then the count of groups.
    """
    f = Builtin(module, "extremes")
    b, (field, sigma), (runs, firsts, reach, stock) = f.ir, map(f.array, (0, 1)), map(f.plan.address, range(4))
    count, result = f.plan.word(4), f.new(stock)
    doubles, floats, words = (ir.VectorType(kind, RUN) for kind in (DOUBLE, FLOAT, ir.IntType(32)))
    reaches = f.spread(reach.double(0), RUN)

    def pick(sign: str, a: Any, so_far: Any) -> Any:
        return b.select(b.fcmp_ordered(sign, a, so_far), a, so_far)

    with f.loop(count) as group:
        first = firsts.word(group)

        def step(i: Int, s: list[Any]) -> list[Any]:
            start, bits = (runs.integer(2 * (first + i) + j) for j in (0, 1))
            marks = b.and_(f.spread(b.trunc(bits.value, words.element), RUN), words([1 << j for j in range(RUN)]))
            counts = b.icmp_unsigned("!=", marks, words(None))
            raw, width = (b.load(array.shifted(start).pointer, typ=floats, align=4) for array in (field, sigma))
            single = b.select(counts, raw, floats([float("nan")] * RUN))  # which no comparison picks
            value, margin = b.fpext(single, doubles), b.fmul(reaches, b.fpext(width, doubles))
            total = b.fadd(b.fpext(b.select(counts, raw, floats(None)), doubles), s[2])
            low, high = pick("<", b.fsub(value, margin), s[3]), pick(">", b.fadd(value, margin), s[4])
            return [pick("<", single, s[0]), pick(">", single, s[1]), total, low, high]

        kinds = (floats, "inf"), (floats, "-inf"), (doubles, "0"), (doubles, "inf"), (doubles, "-inf")
        ends = f.fold(firsts.word(group + 1) - first, [kind([float(start)] * RUN) for kind, start in kinds], step)
        for row, (lanes, sign) in enumerate(zip(ends, "<>+<>", strict=True)):
            while (size := lanes.type.count) > 1:
                halves = f.lanes(lanes, range(size // 2)), f.lanes(lanes, range(size // 2, size))
                lanes = b.fadd(*halves) if sign == "+" else pick(sign, *halves)
            f.data(result).set_word(count * row + group, b.fpext(b.extract_element(lanes, INT(0)), DOUBLE))
    b.ret(result.pointer)
