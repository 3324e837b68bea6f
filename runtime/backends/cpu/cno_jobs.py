"""A CNO's two kinds of job: a convolution for one row, and a filtered activation for one channel.

A value is (rows, channels, columns), with a periodic margin of one row and column all round.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from runtime.backends.cpu.kernels import each, product, products
from runtime.backends.cpu.language import FLOAT, INT, LANES, Function, Int, View, padded
from runtime.operator.resampling import SLOPE, resampling

_LEAST_HALVED = 32


def convolve(f: Function, job: Int, out: View, x: View, weights: View, bias: View, plus: View | None = None) -> None:
    """`weights` is (3 across, out, 3 down * in), and the channels of `x` fill its rows."""
    n, channels = out.shape[0] - 2, out.shape[1]
    y, width = _wrapped(job, n), padded(n)
    row = _matrix(out[job].shifted(1), channels, width)
    products(row, 3, lambda i: (weights[i], _matrix(x[y].shifted(i), weights.shape[2], width)))
    with f.loop(channels) as channel:
        line, shift = row.part(channel, 1), bias.shifted(channel).broadcast()
        terms = [line, _matrix(plus[job][channel].shifted(1), 1, width)] if plus else [line]
        each([line], terms, lambda a, *more: [f.ir.fadd(f.ir.fadd(a, *more) if more else a, shift)])
        _close(out[job][channel], n)


@dataclass(frozen=True)
class Activation:
    """On the fine grid, every other point is an original one, so it is kept as interleaved grids.

    Shifting by half the domain commutes with each filter. So between the leaky ReLUs the sum and the difference of an
    axis's halves are filtered apart, by matrices of half the size, which halves the arithmetic.
    """

    old: int
    new: int

    @property
    def parts(self) -> int:
        return 2 if self.old >= _LEAST_HALVED and self.old % 2 == self.new % 2 == 0 else 1

    def filters(self) -> list[np.ndarray | None]:
        """Up and down for each interleaved grid; None where that changes nothing."""
        up = resampling(self.old, 2 * self.old)
        if self.new > self.old:
            return [up, None]
        down = 2 * resampling(2 * self.old, self.new)
        return [None, None if self.new == self.old else down[:, ::2], up[1::2], down[:, 1::2]]

    def arrays(self) -> list[np.ndarray]:
        """For each filter, (parts, rows, columns) to go on the left, and then to go on the right."""
        found = []
        for matrix in (matrix for matrix in self.filters() if matrix is not None):
            halves = np.split(matrix[: len(matrix) // self.parts], self.parts, axis=1)
            left = np.array([halves[0] + sign * halves[-1] for sign in (1, -1)] if self.parts == 2 else halves)
            found += [left, np.pad(left.swapaxes(1, 2), [(0, 0), (0, 0), (0, -left.shape[1] % LANES)])]
        return found

    @property
    def scratch_floats(self) -> int:
        side = max(self.old, self.new) // self.parts
        return 7 * self.parts**2 * side * (padded(side) + LANES)

    def __call__(self, f: Function, channel: Int, out: View, x: View, *matrices: View) -> None:
        given, scratch = iter(matrices), f.arguments[1]
        sides = [None if matrix is None else (next(given), next(given)) for matrix in self.filters()]
        ups, downs, parts = sides[::2], sides[1::2], self.parts
        old, new, fine = self.old // parts, self.new // parts, max(self.old, self.new) // parts
        places = itertools.count(0, self.scratch_floats // 7)

        def pieces(rows: int, columns: int) -> View:
            whole = scratch.shifted(next(places)).dense(parts, parts, rows, padded(columns) + LANES)
            return View(f, whole.pointer, (parts, parts, rows, padded(columns)), whole.strides)

        def corners(value: View) -> list[View]:
            return [value[i][j] for i, j in np.ndindex(parts, parts)]

        def leaky(*values: Any) -> list[Any]:
            scale = 1 / (parts**2 * len(ups)) ** 2  # for the four mixings, and for the grids that are summed
            fine = [(f.ir.fmul(v, f.splat(scale)), f.ir.fmul(v, f.splat(scale * SLOPE))) for v in _mixed(f, values)]
            return _mixed(f, [f.ir.select(f.ir.fcmp_ordered(">", a, b), a, b) for a, b in fine])

        first, rows, total = pieces(old, old), pieces(fine, old), pieces(new, new)
        cells, filtered = [pieces(fine, fine) for _ in ups], [pieces(fine, new) for _ in ups]
        plane = x.transposed(1, 0, 2)[channel]
        halves = [
            _matrix(plane[1 + i * old].shifted(1 + j * old), old, padded(old), plane)
            for i, j in np.ndindex(parts, parts)
        ]
        each(corners(first), halves, lambda *values: _mixed(f, values))
        for index, up in enumerate(ups):
            source = _filtered(rows, [first], [up], left=True)
            for cell, across in zip(cells, ups, strict=True):
                each(corners(cell), corners(_filtered(cell, [source], [across], left=False)), leaky)
            filtered[index] = _filtered(filtered[index], cells, downs, left=False)
        total = _filtered(total, filtered, downs, left=True)
        each(corners(total), corners(total), lambda *values: _mixed(f, values))
        with f.loop(self.new + 2) as row:
            y, line = _wrapped(row, self.new), out[row][channel]
            half = Int(f, f.ir.zext(f.ir.not_(y.below(new)), INT))
            for j in range(parts):  # in this order, since each may write past its end
                each(
                    [_matrix(line.shifted(1 + j * new), 1, padded(new))],
                    [total[half][j].part(y - half * new, 1)],
                    lambda v: [v],
                )
            _close(line, self.new)


def _filtered(out: View, values: Sequence[View], filters: Sequence[tuple[View, View] | None], left: bool) -> View:
    """The sum of the values, each through its filter along one axis. It is `out`, unless there is nothing to do."""
    if not any(filters):
        return values[0]
    f = out.code
    with f.loop(out.shape[0]) as i, f.loop(out.shape[1]) as j:

        def term(value: View, pair: tuple[View, View]) -> tuple[View, View]:
            piece = value[i][j]
            return (pair[0][i], piece) if left else (_matrix(piece, piece.shape[0], pair[1].shape[1]), pair[1][j])

        terms = [term(value, pair) for value, pair in zip(values, filters, strict=True) if pair]
        product(out[i][j], *terms[0], None if filters[0] else values[0][i][j], *terms[1:])
    return out


def _mixed(f: Function, values: Sequence[Any]) -> list[Any]:
    """The sums and differences of four quarters. Done twice, it gives four times the quarters."""
    if len(values) == 1:
        return list(values)
    for _ in range(2):
        values = [how(*pair) for how in (f.ir.fadd, f.ir.fsub) for pair in (values[:2], values[2:])]
    return list(values)


def _matrix(corner: View, rows: int, columns: int, like: View | None = None) -> View:
    """From `corner` on, with the stride of the rows of `like`, or else of its own last rows."""
    strides = (like or corner).strides
    return View(corner.code, corner.pointer, (rows, columns), (strides[-2] if len(strides) > 1 else 0, 1))


def _wrapped(row: Int, count: int) -> Int:
    """The row of the domain that a row of a value holds."""
    return Int(row.code, row.code.ir.urem((row + (count - 1)).value, INT(count)))


def _close(line: View, count: int) -> None:
    for to, source in ((0, count), (count + 1, 1)):
        line.shifted(to).store(line.code.ir.load(line.shifted(source).pointer, typ=FLOAT))
