"""The operator on a grid, as three kinds of job. Each keeps its rows in cache from their first product to their last.

- lift: the lifting of four rows, and their transform along W.
- spectrum: for one frequency along W, the transform along H, the mixing of the channels, and the way back.
- layer: for four rows, the convolution, the way back along W, GELU, and the next transform or the projection.

Activations are (rows, columns, channels), with a border of zeros. Columns j and W - j have the same cosines and
opposite sines, so the transforms along W take their sum and their difference, at half the cost.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from runtime.backends.cpu.kernels import KERNEL_MATRIX, ONES, PATCH, TILE, each, gelu, product, winograd
from runtime.backends.cpu.language import Function, Int, View
from runtime.backends.cpu.program import Arrays, Program, lift, project
from runtime.bundle.manifest import OperatorSpec
from runtime.operator.transform import transform
from runtime.operator.weights import OperatorWeights


class GridProgram(Program):
    def __init__(self, spec: OperatorSpec, grid: tuple[int, int]) -> None:
        self.height, self.width = height, width = grid
        super().__init__(spec, height * width, -(-height // TILE), spec.modes)
        k, c, self.tiles, self.half = spec.modes, self.channels, -(-width // TILE), width // 2 + 1
        taps = (PATCH, PATCH) if spec.kernel == 3 else (1, 1)
        self.working = {
            "output": (height * width,),
            "activations": (2, TILE * self.row_jobs + 2, TILE * self.tiles + 2, c),
            "along_w": (2, k, height, c),
            "back_along_h": (height, 2, k, c),
        }
        self.fixed = {
            "forward_w": (2, k, self.half),
            "forward_h": (k + 1, height),
            "to_modes": (2 * k, 2 * (k + 1)),
            "from_modes": (2 * (k + 1), 4 * k),
            "inverse_h": (height, k + 1),
            "inverse_w": (2, self.half, k),
            "kernels": (spec.layers, *taps, c, c),
            "biases": (spec.layers, *taps, c),
            **{f"spectral.{layer}": (k, k, c, 2, c) for layer in range(spec.layers)},
        }
        self.scratch = {
            "waves": (k + 1, 2, c),
            "modes": (k, 2, c),
            "mixed": (k, 2, 2 * c),
            "rows": (PATCH, TILE * self.tiles + 2, c),
            "patches": (PATCH, self.tiles, c),
            "products": (PATCH, self.tiles, c),
            "folded": (2, self.half, c),
        }

    def _arrays(self, weights: OperatorWeights) -> dict[str, np.ndarray]:
        spec, k, half = self.spec, self.spec.modes, self.half
        taps, place = weights.kernels.transpose(0, 3, 4, 2, 1).astype(np.float64), ONES if spec.kernel == 3 else 0
        if spec.kernel == 3:
            taps = np.einsum("ai,lijpq->lajpq", KERNEL_MATRIX, np.einsum("bj,lijpq->libpq", KERNEL_MATRIX, taps))
        biases = np.zeros(self.fixed["biases"])
        biases[:, place, place, : spec.width] = weights.biases
        waves = transform(self.height, self.width, k)
        counted = np.where(2 * np.arange(half) % self.width, 1, 0.5)  # a column that is its own mirror comes twice
        return vars(waves) | {
            "forward_w": waves.forward_w[:, :half].reshape(2, k, half) * counted,
            "inverse_w": waves.inverse_w[:half].reshape(half, 2, k).swapaxes(0, 1),
            "kernels": taps,
            "biases": biases,
            **{f"spectral.{i}": a.reshape(k, k, spec.width, 2, spec.width) for i, a in enumerate(weights.spectral)},
        }

    def _lift(self, f: Function, a: Arrays, layer: Int, job: Int) -> None:
        with self._rows(f, job) as (_, y):
            row = a["activations"][0][y + 1].part(1, self.width)
            lift(a, row, y * self.width)
            with self._mirrored(row) as sides:
                each([a["folded"][0], a["folded"][1]], sides, lambda *pair: _both(f, *pair))
            self._along_w(f, a, y)

    def _spectrum(self, f: Function, a: Arrays, layer: Int, job: Int) -> None:
        k, c, waves = self.spec.modes, self.channels, a["waves"].transposed(1, 0, 2)
        weights = f.arguments[0].address(layer + list(self.shapes).index("spectral.0")).dense(k, k, c, 2 * c)
        with f.loop(2) as part:
            product(waves[part], a["forward_h"], a["along_w"][part][job])
        product(a["modes"].dense(2 * k, c), a["to_modes"], a["waves"].dense(2 * (k + 1), c))
        with f.loop(k) as row:
            weights[(row + 1).at_most(k - 1)][job].prefetch_all()
            product(a["mixed"][row], a["modes"][row], weights[row][job])
        product(a["waves"].dense(2 * (k + 1), c), a["from_modes"], a["mixed"].dense(4 * k, c))
        with f.loop(2) as part:
            product(a["back_along_h"].transposed(1, 2, 0, 3)[part][job], a["inverse_h"], waves[part])

    def _layer(self, f: Function, a: Arrays, layer: Int, job: Int) -> None:
        parity, folded = Int(f, f.ir.and_(layer.value, layer.value.type(1))), [a["folded"][0], a["folded"][1]]
        source, kernels, biases = a["activations"][parity].part(job * TILE, PATCH), a["kernels"], a["biases"]
        if self.spec.kernel == 3:
            self._convolve(f, a, source, kernels[layer], biases[layer])

        def activated(left: Any, right: Any, cosines: Any, sines: Any) -> list[Any]:
            pair = [gelu(f, f.ir.fadd(*terms)) for terms in zip((left, right), _both(f, cosines, sines), strict=True)]
            return [*pair, *_both(f, *pair)]

        with self._rows(f, job) as (i, y):
            spatial, row = a["rows"][i].part(0, self.width), a["activations"][1 - parity][y + 1].part(1, self.width)
            if self.spec.kernel == 1:
                product(spatial, source[i + 1].part(1, self.width), kernels[layer][0][0], biases[layer][0][0])
            with f.loop(2) as part:
                product(a["folded"][part], a["inverse_w"][part], a["back_along_h"][y][part])
            with self._mirrored(spatial) as before, self._mirrored(row) as after:
                each([*after, *folded], [*before, *folded], activated)
            with f.ir.if_else(layer.below(self.spec.layers - 1)) as (more, last):
                with more:
                    self._along_w(f, a, y)
                with last:
                    project(a, row, y * self.width)

    def _convolve(self, f: Function, a: Arrays, source: View, kernels: View, biases: View) -> None:
        """From six rows to four, left in `rows`, by Winograd's F(4 x 4, 3 x 3): a quarter of the multiplications."""
        rows, (_, length, c) = a["rows"], self.scratch["rows"]
        winograd(rows.dense(PATCH, 1, length * c), source.dense(PATCH, 1, length * c))
        with f.loop(PATCH) as i:
            winograd(a["patches"], View(f, rows[i].pointer, (PATCH, self.tiles, c), (c, TILE * c, 1)))
            with f.loop(PATCH) as j:
                product(a["products"][j], a["patches"][j], kernels[i][j], biases[i][j])
            winograd(rows[i].dense(self.tiles, TILE, c).transposed(1, 0, 2), a["products"])
        winograd(rows.dense(TILE, 1, length * c), rows.dense(PATCH, 1, length * c))

    def _along_w(self, f: Function, a: Arrays, y: Int) -> None:
        with f.loop(2) as part:
            product(a["along_w"][part].transposed(1, 0, 2)[y], a["forward_w"][part], a["folded"][part])

    @contextmanager
    def _mirrored(self, row: View) -> Iterator[list[View]]:
        """Columns 0, 1, ... and W, W - 1, ..., to the middle. Meanwhile column W, which is spare, repeats column 0."""
        f, c, beyond = row.code, self.channels, row.part(self.width, 1)
        each([beyond], [row.part(0, 1)], lambda first: [first])
        yield [row.part(0, self.half), View(f, beyond.pointer, (self.half, c), (-c, 1))]
        each([beyond], [], lambda: [f.splat(0)])

    @contextmanager
    def _rows(self, f: Function, band: Int) -> Iterator[tuple[Int, Int]]:
        """Each row of a band: its place in the band, and in the grid."""
        with f.loop((self.height - band * TILE).at_most(TILE)) as i:
            yield i, band * TILE + i


def _both(f: Function, a: Any, b: Any) -> list[Any]:
    return [f.ir.fadd(a, b), f.ir.fsub(a, b)]
