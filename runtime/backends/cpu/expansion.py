"""From coefficients to a field, in one pass over a packed basis."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from runtime.backends.cpu.builtins import is_above
from runtime.backends.cpu.jobs import JOB, Stage, plan_of
from runtime.backends.cpu.language import FLOAT, INT, LANES, VECTOR, Function, Int, View
from runtime.backends.cpu.packing import (
    BITS,
    BLOCK,
    COUNTS,
    FIRST_GROUP,
    FIRST_ROWS,
    GROUP,
    HEADER,
    RUNS,
    TILE,
    Packing,
)

# The words of a table. From _ARRAYS on, they are the addresses of a Packing's arrays.
_POINTS, _FIRST, _COEFFICIENTS, _BLOCKS, _OUT, _PLUS, _BLOCK_LIST, _ARRAYS = range(8)
_WORDS = ir.VectorType(ir.IntType(32), LANES)
_AHEAD = 1024  # floats. The processor's own prefetcher stops at the end of each page
_THREAD_BYTES = 2**20  # with less to read and write, waking a thread costs more than it saves
_JOB_BYTES = 2**17


class PackedBasis:
    """`expand(vector[, out])` gives mean + vector[first:] @ fields, from float64 to float32."""

    def __init__(
        self,
        packing: Packing,
        shape: tuple[int, ...],
        coefficients: range,
        job: int,
        bind: Callable[..., Callable[..., np.ndarray]],
        threads: int,
    ) -> None:
        self._shape, self._job, self._bind, self._threads = shape, job, bind, threads
        self._facts = math.prod(shape), coefficients.start, len(coefficients)
        self._packing, self._starts = packing, packing.headers[:, :RUNS]
        self._all = np.arange(len(self._starts), dtype=np.int32)
        self._block_bytes = 4 * BLOCK + sum(array.nbytes for array in packing) // len(self._all)
        self.arrays = [array for array in packing if array.size]
        self.expand = self._routine(self._all)

    def only_at(self, points: np.ndarray) -> Callable[..., np.ndarray]:
        """As `expand`, but other points may be left as they were."""
        wanted = np.bincount(points // LANES, minlength=self._facts[0] // LANES + 1)
        return self._routine(self._all[wanted[self._starts // LANES].any(axis=1)])

    def stage(self, out: np.ndarray | None = None, plus: np.ndarray | None = None) -> Stage:
        """Into `out`, or else the call's result. `plus` is added, and needs LANES floats to spare."""
        return self._stage(self._all, self._threads, out, plus)

    def _routine(self, blocks: np.ndarray) -> Callable[..., np.ndarray]:
        size = len(blocks) * self._block_bytes // _THREAD_BYTES
        threads = max(1, min(self._threads, size))
        return self._bind(*plan_of([self._stage(blocks, threads, None, None)], self._shape, threads, size > 1))

    def _stage(self, blocks: np.ndarray, threads: int, out: np.ndarray | None, plus: np.ndarray | None) -> Stage:
        arrays = out, plus, blocks, *self._packing
        table = np.array([*self._facts, len(blocks), *(0 if a is None else a.ctypes.data for a in arrays)], np.int64)
        jobs = min(len(blocks) * self._block_bytes // _JOB_BYTES + 1, 8 * threads) if threads > 1 else 1
        return Stage(self._job, table, -(-len(blocks) // jobs), jobs, arrays)


def write_expansion(module: ir.Module) -> None:
    """Add the job `expand`. Its argument is the count of blocks in a job."""
    f = Function(module, "expand", JOB)
    table, _, call, size, job = f.arguments
    vector, plus, start, end = (
        call.address(0),
        table.address(_PLUS),
        job * size,
        table.word(_BLOCKS).at_most((job + 1) * size),
    )
    out = View(f, f.ir.select(is_above(table.word(_OUT), 0), table.address(_OUT).pointer, call.address(1).pointer))
    b, points, count, listed = f.ir, table.word(_POINTS), table.word(_COEFFICIENTS), table.address(_BLOCK_LIST)
    headers, means, groups, *rows = (table.address(_ARRAYS + i) for i in range(len(Packing._fields)))
    weights, spare, in_order = f.stack(count + GROUP), f.stack(BLOCK), f.stack(RUNS)
    in_order.store(ir.VectorType(ir.IntType(32), RUNS)(list(range(0, BLOCK, LANES))))
    weigh = _weigher(f, vector.shifted(2 * table.word(_FIRST)), count, groups, weights)

    def write_block(block: Int, header: View, following: View) -> None:
        counts = [header.integer(COUNTS + number) for number in range(len(BITS))]
        firsts = [part.shifted(header.integer(FIRST_ROWS + n) * (BLOCK * BITS[n] // 32)) for n, part in enumerate(rows)]
        weigh(header.integer(FIRST_GROUP), sum(counts[1:], counts[0]))
        is_ragged = is_above(header.integer(RUNS - 1), points - LANES)  # it reaches past the field's end
        target = View(f, b.select(is_ragged, spare.pointer, out.pointer))
        starts = View(f, b.select(is_ragged, in_order.pointer, header.pointer))
        with f.loop(RUNS, TILE) as run:
            zeros, weight = [f.splat(0)] * TILE, weights
            sums = f.unless_zero(
                Int(f, b.ptrtoint(plus.pointer, INT)),
                zeros,
                lambda: [plus.shifted(header.integer(run + j)).load() for j in range(TILE)],
            )
            for bits, first, size in zip(BITS, firsts, counts, strict=True):
                step = partial(_add_row, f, first.shifted(run * (LANES * bits // 32)), weight, bits)
                sums, weight = f.unless_zero(size, sums, partial(f.fold, size, sums, step)), weight.shifted(size)
            for j, total in enumerate(sums):
                mean = means.shifted(block * BLOCK + run * LANES).shifted(j * LANES)
                mean.shifted(_AHEAD).prefetch()
                out.shifted(following.shifted(run).integer(j)).shifted(LANES - 1).prefetch(writing=True)
                target.shifted(starts.shifted(run).integer(j)).store(b.fadd(total, mean.load()))  # a large mean is last
        with b.if_then(is_ragged, likely=False), f.loop(RUNS) as run, f.loop(LANES) as k:
            point = header.integer(run) + k
            with b.if_then(point.below(points)):
                out.shifted(point).store(b.load(spare.shifted(run * LANES + k).pointer, typ=FLOAT))

    with b.if_then(start.below(end)), f.loop(end - start) as i:
        block, after = listed.integer(start + i), listed.integer((start + i + 1).at_most(end - 1))
        header, following = headers.shifted(block * HEADER), headers.shifted(after * HEADER)
        header.shifted(8 * HEADER).prefetch()
        words = b.load(header.pointer, typ=ir.VectorType(_WORDS.element, HEADER), align=4)
        check = f.external(f"llvm.vector.reduce.add.v{HEADER}i32", _WORDS.element, words)
        with b.if_else(b.icmp_signed("==", check, check.type(0)), likely=True) as (sound, damaged):
            with sound:
                write_block(block, header, following)
            with damaged, f.loop(points) as point:
                out.shifted(point).store(FLOAT(math.nan))
    f.end()


def _weigher(f: Function, vector: View, count: Int, groups: View, weights: View) -> Callable[[Int, Int], None]:
    """`weigh(first group, rows)` leaves the rows' weights in `weights`, unless they are there."""
    b, size = f.ir, Int(f, f.ir.and_((count + 1).value, INT(-2))) * GROUP
    repeated, done = f.stack(size + LANES), f.variable(INT(-1))  # each coefficient, GROUP times
    repeated.shifted(count * GROUP).store(f.splat(0))
    with b.if_then(is_above(count, 0)), f.loop(count) as k:
        weights.store(b.fptrunc(vector.double(k), FLOAT))
        repeated.shifted(k * GROUP).store(f.lanes(weights.broadcast(), range(GROUP)))

    def weigh(first: Int, rows: Int) -> None:
        with b.if_then(b.and_(is_above(rows, 0), b.icmp_signed("!=", first.value, b.load(done)))):
            b.store(first.value, done)
            with f.loop(rows, GROUP) as row:
                group = groups.shifted((first + Int(f, b.sdiv(row.value, INT(GROUP)))) * size)

                def step(k: Int, sums: list[Any]) -> list[Any]:
                    group.shifted(k + _AHEAD).prefetch()
                    return [f.fma(repeated.shifted(k).load(), group.shifted(k).load(), sums[0])]

                (both,) = f.fold(size, [f.splat(0)], step, LANES)
                weights.shifted(row).store(b.fadd(f.lanes(both, range(GROUP)), f.lanes(both, range(GROUP, LANES))))

    return weigh


def _add_row(f: Function, rows: View, weights: View, bits: int, k: Int, sums: list[Any]) -> list[Any]:
    row, weight, each = rows.shifted(k * (BLOCK * bits // 32)), weights.shifted(k).broadcast(), 32 // bits
    values = []
    for line in (row.shifted(i * LANES) for i in range(TILE // each)):
        line.shifted(_AHEAD).prefetch()
        if bits == 32:
            values.append(line.load())
        else:
            words = f.ir.load(line.pointer, typ=_WORDS, align=4)
            values += [f.ir.sitofp(f.ir.shl(words, _WORDS([bits * j] * LANES)), VECTOR) for j in range(each)]
    return [f.fma(weight, value, total) for value, total in zip(values, sums, strict=True)]
