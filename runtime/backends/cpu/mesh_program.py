"""The operator on a mesh's modes, as three kinds of job. A layer reads the modes' shapes from memory only once.

- lift: for a block of nodes, the lifting and the block's part of the transform.
- spectrum: for a block of modes, the sum of those parts and the mixing of the channels.
- layer: for a block of nodes, the pointwise weight, the way back, GELU, and the next transform or the projection.
"""

import numpy as np

from runtime.backends.cpu.kernels import each, gelu_in_place, product
from runtime.backends.cpu.language import LANES, Function, Int, View, padded
from runtime.backends.cpu.program import Arrays, Program, lift, project
from runtime.bundle.manifest import OperatorSpec
from runtime.operator.weights import OperatorWeights

_NODES, _MODES = 96, 32  # in a job


class MeshProgram(Program):
    def __init__(self, spec: OperatorSpec, grid: tuple[int, int]) -> None:
        nodes, self._modes = padded(grid[0], _NODES), min(spec.mesh_modes, grid[0])
        modes = padded(self._modes, _MODES)
        super().__init__(spec, nodes, nodes // _NODES, modes // _MODES)
        c = self.channels
        self.working = {
            "output": (nodes,),
            "activations": (nodes, c),
            "parts": (self.row_jobs, modes, c),
            "mixed": (modes, 1, c),
        }
        self.fixed = {
            "shapes": (nodes, modes + LANES),  # with a power of two, a column would fall in a few sets of the cache
            "mass": (nodes, LANES),
            "spectral": (spec.layers, modes, c, c),
            "kernels": (spec.layers, c, c),
            "biases": (spec.layers, c),
        }
        self.scratch = {"spatial": (_NODES, c), "weighted": (_NODES, c), "spectrum": (_MODES, c)}

    def _arrays(self, weights: OperatorWeights) -> dict[str, np.ndarray]:
        if weights.mesh is None:
            raise ValueError("the operator has no modes of a mesh")
        return {
            "shapes": weights.mesh.shapes.T,
            "mass": np.repeat(weights.mesh.mass[:, None], LANES, axis=1),
            "spectral": np.array([weights.mesh.matrices(layer) for layer in weights.spectral]),
            "kernels": weights.kernels[..., 0, 0].swapaxes(1, 2),
            "biases": weights.biases,
        }

    def _lift(self, f: Function, a: Arrays, layer: Int, job: Int) -> None:
        lift(a, a["activations"].part(job * _NODES, _NODES), job * _NODES)
        self._transform(f, a, job)

    def _spectrum(self, f: Function, a: Arrays, layer: Int, job: Int) -> None:
        total = a["spectrum"].dense(1, _MODES * self.channels)
        each([total], [], lambda: [f.splat(0)])
        with f.loop(self.row_jobs) as block:
            part = a["parts"][block][job * _MODES].dense(*total.shape)
            each([total], [total, part], lambda so_far, more: [f.ir.fadd(so_far, more)])
        with f.loop(_MODES) as i:
            mode = job * _MODES + i
            product(a["mixed"][mode], a["spectrum"].part(i, 1), a["spectral"][layer][mode])

    def _layer(self, f: Function, a: Arrays, layer: Int, job: Int) -> None:
        rows, mixed = a["activations"].part(job * _NODES, _NODES), a["mixed"].transposed(1, 0, 2)[0]
        product(a["spatial"], rows, a["kernels"][layer], a["biases"][layer])
        product(rows, self._shapes(a, job).transposed(1, 0), mixed.part(0, self._modes), a["spatial"])
        gelu_in_place(rows)
        with f.ir.if_else(layer.below(self.spec.layers - 1)) as (more, last):
            with more:
                self._transform(f, a, job)
            with last:
                project(a, rows, job * _NODES)

    def _transform(self, f: Function, a: Arrays, job: Int) -> None:
        rows, mass = (a[name].part(job * _NODES, _NODES) for name in ("activations", "mass"))
        with f.loop(self.channels, LANES) as left:
            out = View(f, a["weighted"].shifted(left).pointer, mass.shape, rows.strides)
            each([out], [rows.shifted(left), mass], lambda x, weight: [f.ir.fmul(x, weight)])
        product(a["parts"][job].part(0, self._modes), self._shapes(a, job), a["weighted"])

    def _shapes(self, a: Arrays, job: Int) -> View:
        """(modes, nodes of the block)"""
        return a["shapes"].part(job * _NODES, _NODES).transposed(1, 0).part(0, self._modes)
