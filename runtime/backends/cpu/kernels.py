"""The few vector loops that the operator and the forecaster are made of, written in place for the sizes at hand.

Every row that they take is a whole number of vectors.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from runtime.backends.cpu.language import FLOAT, LANES, VECTOR, Function, Int, View, vector_registers

TILE, PATCH = 4, 6  # Winograd's F(4, 3): four outputs from six inputs, with six products in place of twelve
ONES = 1  # the place in a patch whose product is added to every output, and so can carry a bias
# erfc(x) = (1 + a1 x + ... + a6 x^6)^-16 within 3e-7: Abramowitz and Stegun, formula 7.1.28.
_ERFC = (1.0, 0.0705230784, 0.0422820123, 0.0092705272, 0.0001520143, 0.0002765672, 0.0000430638)


def _toom_cook() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander([0, 1, -1, 2, -2], terms, increasing=True), np.eye(terms)[-1]])

    patch = np.linalg.inv(evaluation(PATCH)).T.round(12)
    last = np.array([row[np.flatnonzero(row)[-1]] for row in patch])[:, None]  # a coefficient of 1 saves a product
    return (patch / last).round(6), evaluation(3) * last, evaluation(TILE).T


PATCH_MATRIX, KERNEL_MATRIX, OUTPUT_MATRIX = _toom_cook()  # (6, 6), (6, 3) and (4, 6)


def product(out: View, a: View, b: View, plus: View | None = None, *more: tuple[View, View]) -> None:
    """out = plus + a @ b + ..., where `plus` is a matrix or one row for all. `out` shares no memory with the others."""
    _tiled(out, plus, lambda add, sums: reduce(add, [(a, b), *more], sums))


def products(out: View, count: int, term: Callable[[Int], tuple[View, View]]) -> None:
    """out = the sum of the products of `count` pairs."""
    _tiled(out, None, lambda add, sums: out.code.fold(count, sums, lambda i, so_far: add(so_far, term(i))))


def _tiled(out: View, plus: View | None, terms: Callable[[Any, list[Any]], list[Any]]) -> None:
    f, (height, width) = out.code, out.shape
    rows, vectors = _tile(height, width // LANES)
    places = [(row, vector * LANES) for row in range(rows) for vector in range(vectors)]
    with f.loop(height, rows) as line, f.loop(width, vectors * LANES) as left:
        top = line.at_most(height - rows)  # at the bottom edge, some rows are computed again

        def add(first: list[Any], term: tuple[View, View]) -> list[Any]:
            a, b = term
            assert not width % LANES and a.shape == (height, b.shape[0]) and b.shape[1] == width
            lines, columns = a[top], b.shifted(left)

            def step(k: Int, sums: list[Any]) -> list[Any]:
                column, row = lines[k], columns[k]
                right = {at: row.shifted(at).load() for _, at in places[:vectors]}
                scalars = [column.shifted(i * a.strides[0]).broadcast() for i in range(rows)]
                return [f.fma(scalars[i], right[at], total) for (i, at), total in zip(places, sums, strict=True)]

            return f.fold(b.shape[0], first, step)

        sums, corner = [f.splat(0)] * len(places), out[top].shifted(left)
        if plus:
            stride = plus.strides[0] if len(plus.shape) == 2 else 0
            start = plus.shifted(top * stride + left)
            sums = [start.shifted(i * stride + at).load() for i, at in places]
        for (i, at), total in zip(places, terms(add, sums), strict=True):
            corner.shifted(i * out.strides[0] + at).store(total)


def _tile(height: int, width: int) -> tuple[int, int]:
    """The rows and the vectors of the sums that stay in registers. Too few of them wait for each other."""
    most = min(vector_registers() * 3 // 4, 12)

    def time(tile: tuple[int, int]) -> float:
        rows, vectors = tile
        return -(-height // rows) * (width // vectors) * (max(rows * vectors, 0.7 * most) + 0.15 * (rows + vectors))

    tiles = [(r, v) for v in (1, 2, 3, 4) for r in range(1, min(height, most // v) + 1) if not width % v]
    return min((tile for tile in tiles if tile[0] * tile[1] + tile[1] < vector_registers()), key=time)


def each(outs: Sequence[View], sources: Sequence[View], body: Callable[..., Sequence[Any]]) -> None:
    """Over matrices of one shape: from a vector of each source, `body` gives a vector of each of `outs`."""
    f, (rows, length) = outs[0].code, outs[0].shape
    with f.loop(rows) as row, f.loop(length, LANES) as i:
        for out, value in zip(outs, body(*(source[row].shifted(i).load() for source in sources)), strict=True):
            out[row].shifted(i).store(value)


def gelu(f: Function, x: Any) -> Any:
    """x Phi(x) = max(x, 0) - |x| erfc(|x| / sqrt 2) / 2, within 1e-6."""
    terms = [f.splat(a * 2 ** (1 / 16 - power / 2)) for power, a in enumerate(_ERFC)]
    size, power = f.external(f"llvm.fabs.v{LANES}f32", VECTOR, x), terms[-1]
    for term in reversed(terms[:-1]):
        power = f.fma(power, size, term)
    for _ in range(4):
        power = f.ir.fmul(power, power)
    positive = f.ir.select(f.ir.fcmp_ordered(">", x, f.splat(0)), x, f.splat(0))
    return f.ir.fsub(positive, f.ir.fdiv(size, power))


def gelu_in_place(rows: View) -> None:
    """On a dense matrix."""
    flat = rows.dense(1, rows.shape[0] * rows.shape[1])
    each([flat], [flat], lambda x: [gelu(rows.code, x)])


def dot(out: View, rows: View, vector: View, bias: View) -> None:
    f, (height, width) = out.code, rows.shape
    with f.loop(height) as i:
        row, total = rows[i], f.splat(0)
        for j in range(0, width, LANES):
            total = f.fma(row.shifted(j).load(), vector.shifted(j).load(), total)
        start = f.ir.load(bias.pointer, typ=FLOAT)
        name = f"llvm.vector.reduce.fadd.v{LANES}f32"
        out.shifted(i).store(f.external(name, FLOAT, start, total, fastmath=["reassoc"]))


def winograd(out: View, source: View) -> None:
    """From (6, runs, floats) to 6 transformed inputs, or to 4 outputs, as `out` has room for."""
    f, matrix = out.code, PATCH_MATRIX if out.shape[0] == PATCH else OUTPUT_MATRIX

    def combined(row: np.ndarray, inputs: Sequence[Any]) -> Any:
        unit, *others = sorted(np.flatnonzero(row).tolist(), key=lambda j: row[j] != 1)
        total = inputs[unit] if row[unit] == 1 else f.ir.fmul(f.splat(row[unit]), inputs[unit])
        for j in others:
            total = f.fma(f.splat(row[j]), inputs[j], total)
        return total

    outs, sources = [out[i] for i in range(len(matrix))], [source[j] for j in range(PATCH)]
    each(outs, sources, lambda *inputs: [combined(row, inputs) for row in matrix])
