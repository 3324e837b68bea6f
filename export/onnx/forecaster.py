"""A forecaster's CNO as a graph: from the scaled state to the scaled change over one step."""

import numpy as np
import torch
from torch import nn

from export.onnx.builder import GraphBuilder
from export.onnx.task import FLAVOURS
from runtime.backends.cpu.forecaster import FORCING
from runtime.backends.known_answers import known_answer
from runtime.bundle.contents import Bundle
from runtime.bundle.manifest import ForecasterSpec
from runtime.operator.resampling import SLOPE, resampling
from trainer.forecast.cno import Block, Level, Residual
from trainer.forecast.forecaster import Forecaster
from trainer.forecast.stored import load_forecaster


def export_forecaster(
    checkpoint: Bundle, spec: ForecasterSpec, count: int
) -> tuple[dict[str, np.ndarray], list[tuple[np.ndarray, np.ndarray]]]:
    """The graphs and the known answer to store, and `count` inputs with PyTorch's float64 outputs."""
    model = load_forecaster(checkpoint, spec)
    # Whole numbers compress well in a patch, and white noise tries every frequency of the filters.
    states = np.random.default_rng(0).integers(-1, 2, (count, len(spec.fields), spec.grid, spec.grid))
    with torch.no_grad():
        changes = model.double().scaled_change(torch.from_numpy(states).double()).numpy()
    trials = [(state.ravel().astype(np.float32), change.ravel()) for state, change in zip(states, changes, strict=True)]
    exported = known_answer(*trials[0]) | {FORCING: model.forcing.float().numpy()}
    for flavour in FLAVOURS:
        g = GraphBuilder(checkpoint.arrays_of(spec))
        exported |= g.stored(flavour, _Writer(g, model).network("input"), spec.input_size, spec.output_size)
    return exported, trials


class _Writer:
    """Writes one CNO. Between layers a value is wrapped: (1, channels, n + 2, n + 2), with its periodic margin."""

    def __init__(self, g: GraphBuilder, model: Forecaster) -> None:
        self.g, self.model = g, model
        self.names = {module: name for name, module in model.named_modules()}

    def network(self, state: str) -> str:
        n, forcing = self.model.grid, self.model.forcing.numpy()[None]
        lift, level, project = self.model.network.children()
        x = self.g.reshape(state, 1, -1, n, n)
        if forcing.size:
            x = self.g.op("Concat", x, forcing, axis=1)
        return self.convolve(project, self.layer(level, self.wrap(self.convolve(lift, self.wrap(x, n)), n), n))

    def layer(self, layer: nn.Module, x: str, n: int) -> str:
        if isinstance(layer, Level):
            down, inner, up = layer.detour
            detour = self.layer(up, self.layer(inner, self.layer(down, x, n), n // 2), n // 2)
            both = self.g.op("Concat", self.layer(layer.skip, x, n), detour, axis=1)
            return self.wrap(self.convolve(layer.join, both), n)
        if isinstance(layer, Residual):
            return self.g.op("Add", x, self.wrap(self.convolve(layer[1], self.layer(layer[0], x, n)), n))
        if isinstance(layer, Block):
            return self.activate(self.convolve(layer[0], x), n, layer.new)
        raise TypeError(f"A CNO has no layer of type {type(layer).__name__}.")

    def convolve(self, layer: nn.Module, x: str) -> str:
        weight, bias = (self.g.weight(f"{self.names[layer]}.{part}") for part in ("weight", "bias"))
        return self.g.op("Conv", x, weight, bias, kernel_shape=self.g.weights[weight].shape[2:])

    def wrap(self, x: str, n: int) -> str:
        for axis in (3, 2):
            x = self.g.op("Concat", self.g.cut(x, n - 1, n, axis), x, self.g.cut(x, 0, 1, axis), axis=axis)
        return x

    def activate(self, x: str, old: int, new: int) -> str:
        """The filtered activation, from an unwrapped value.

        On the fine grid every other point is an original one, so only those in between are interpolated. The four
        interleaved grids are never merged, which halves the arithmetic.
        """
        g, up = self.g, resampling(old, 2 * old)

        def leaky(value: str) -> str:
            return g.op("LeakyRelu", value, alpha=SLOPE)

        if new == 2 * old:
            up = up[np.arange(-1, new + 1) % new]
            return leaky(g.matmul(g.matmul(up, x), up.T))
        between = up[1::2]
        phases = [(leaky(rows), leaky(g.matmul(rows, between.T))) for rows in (x, g.matmul(between, x))]
        if new == old:
            even, odd = (g.op("Add", a, g.matmul(b, between)) for a, b in phases)
            return self.wrap(g.op("Mul", g.op("Add", even, g.matmul(between.T, odd)), np.array(0.25)), new)
        down = resampling(2 * old, new)[np.arange(-1, new + 1) % new]
        first, second = down[:, ::2], down[:, 1::2]
        even, odd = (g.op("Add", g.matmul(a, first.T), g.matmul(b, second.T)) for a, b in phases)
        return g.op("Add", g.matmul(first, even), g.matmul(second, odd))
