"""From coefficients to a field, in one pass over a packed basis."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from runtime.backends.cpu.builtins import Builtin, is_above
from runtime.backends.cpu.jobs import WorkerPool, write_worker
from runtime.backends.cpu.language import FLOAT, INT, LANES, POINTER, VECTOR, Function, Int, View
from runtime.backends.cpu.packing import BITS, BLOCK, COUNTS, FIRST_GROUP, FIRST_ROWS, GROUP, HEADER, RUNS, TILE, Packing

# The words of a plan. From _ARRAYS on, they are the addresses of a Packing's arrays.
_POINTS, _FIRST, _COEFFICIENTS, _BLOCKS, _BLOCK_LIST, _ARRAYS = range(6)
_WORDS = ir.VectorType(ir.IntType(32), LANES)
_AHEAD = 1024  # floats. The processor's own prefetcher stops at the end of each page
_SHARED_BYTES = 3 * 2**20  # with less to read and write, waking a thread costs more than it saves
_QUICK_BYTES = 2**20  # with more, other threads may run meanwhile
_JOBS = 32


class PackedBasis:
    """`expand(vector, out)` writes mean + vector[first:] @ fields, and adds a third array if given one.

    `vector` is float64 and the others are float32. The third needs LANES floats to spare.
    """

    def __init__(
        self,
        bind: Callable[..., Callable[..., bool]],
        pool: WorkerPool | None,
        packing: Packing,
        points: int,
        coefficients: range,
    ) -> None:
        self._bind, self._pool, self._facts = bind, pool, (points, coefficients.start, len(coefficients))
        self.arrays, self._starts = list(packing), packing.headers[:, :RUNS]
        self.expand = self._routine(np.arange(len(packing.headers)))

    def only_at(self, points: np.ndarray) -> Callable[..., bool]:
        """As `expand`, but other points may be left as they were."""
        wanted = np.bincount(points // LANES, minlength=self._facts[0] // LANES + 1)
        return self._routine(np.flatnonzero(wanted[self._starts // LANES].any(axis=1)))

    def _routine(self, blocks: np.ndarray) -> Callable[..., bool]:
        blocks = blocks.astype(np.int32)
        plan = np.array([*self._facts, len(blocks), *(a.ctypes.data for a in (blocks, *self.arrays))], np.int64)
        keep, pool = (plan, blocks, self.arrays), self._pool
        each = 4 * BLOCK + sum(array.nbytes for array in self.arrays) / len(self._starts)
        if pool is None or len(blocks) * each < _SHARED_BYTES:
            return self._bind(plan, keep)

        def shared(*arrays: np.ndarray) -> bool:
            pool.run(np.array([*(a.ctypes.data for a in (plan, *arrays)), 0], np.uint64), (keep, arrays))
            return True

        return shared


def write_expansion(module: ir.Module) -> None:
    """Add the builtin `expand`, and `work` for a WorkerPool."""
    blocks = _blocks(module)
    f = Builtin(module, "expand")
    plus = View(f, f.ir.select(is_above(f.count, 2), f.array(f.count - 1).pointer, POINTER(None)))
    vector, out, count = f.array(0), f.array(1), f.plan.word(_BLOCKS)
    with f.letting_threads_run(is_above(count, _QUICK_BYTES // (4 * BLOCK))):
        blocks(f.plan, vector, out, plus, 0, count)
    f.give(ir.IntType(1)(1))

    job = Function(module, "expand_part", "ppii")
    table, _, _, number = job.arguments
    count = table.address(0).word(_BLOCKS)
    start, end = (Int(job, job.ir.sdiv((count * (number + i)).value, INT(_JOBS))) for i in (0, 1))
    blocks(*(table.address(i) for i in range(4)), start, end)
    write_worker(module, [(job.end(), 0, _JOBS)])


def _blocks(module: ir.Module) -> Function:
    f = Function(module, "blocks", "ppppii")
    plan, vector, out, plus, start, end = f.arguments
    b, points, count, listed = f.ir, plan.word(_POINTS), plan.word(_COEFFICIENTS), plan.address(_BLOCK_LIST)
    headers, means, groups, *rows = (plan.address(_ARRAYS + i) for i in range(len(Packing._fields)))
    weights, spare, in_order = f.stack(count + GROUP), f.stack(BLOCK), f.stack(RUNS)
    in_order.store(ir.VectorType(ir.IntType(32), RUNS)(list(range(0, BLOCK, LANES))))
    weigh = _weigher(f, vector.shifted(2 * plan.word(_FIRST)), count, groups, weights)
    with b.if_then(start.below(end)), f.loop(end - start) as i:
        block, after = listed.integer(start + i), listed.integer((start + i + 1).at_most(end - 1))
        header, following = headers.shifted(block * HEADER), headers.shifted(after * HEADER)
        header.shifted(8 * HEADER).prefetch()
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
    return f.end()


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
