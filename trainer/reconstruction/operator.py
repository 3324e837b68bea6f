"""The MTL-FNO of the paper, in PyTorch. docs/model.md gives the equations."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial

import torch
from torch import Tensor
from torch.nn import functional

from runtime.bundle.manifest import OperatorSpec
from runtime.operator.compose import compose_spectral
from runtime.operator.mesh_modes import MeshModes
from runtime.operator.transform import transform

Weights = dict[str, Tensor]
_HIDDEN_AT_ONCE = 2**20  # on a CPU, where more would leave the cache


class MtlFno:
    """Real-valued leaf tensors under the names that checkpoints use: `shared`, and `own[task]` for each task."""

    def __init__(
        self,
        spec: OperatorSpec,
        tasks: Sequence[str],
        seed: int,
        device: str = "cpu",
        gain: float = 1,
        factor_scale: float = 0.1,
    ) -> None:
        """In every form, a mode's matrix starts by scaling a vector's length by about `gain`."""
        generator = torch.Generator().manual_seed(seed)
        self.spec = spec
        self.shared: Weights = {}
        self.own: dict[str, Weights] = {task: {} for task in tasks}
        if spec.sharing != "none":
            self.shared = _trunk(spec, generator, gain) | (_spatial(spec, generator) if spec.sharing == "all" else {})
        if spec.sharing != "all":
            rest = partial(_factors, scale=factor_scale) if spec.sharing == "factors" else partial(_trunk, gain=gain)
            self.own = {task: _spatial(spec, generator) | rest(spec, generator) for task in tasks}
        for group in (self.shared, *self.own.values()):
            group.update({name: tensor.to(device).requires_grad_() for name, tensor in group.items()})

    def weights(self, task: str) -> Weights:
        """What `forward` takes: the task's spectral weights composed on the fly, and the rest as they are."""
        parameters = self.shared | self.own[task]
        weights = {name: tensor for name, tensor in parameters.items() if name[:2] not in ("k.", "p.")}
        return weights | {"spectral": compose_spectral(parameters, self.spec.form, torch)}


def forward(weights: Mapping[str, Tensor], inputs: Tensor, mesh: MeshModes | None = None) -> Tensor:
    """From (batch, H, W, inputs) to (batch, H, W). Channels stay last throughout."""
    if mesh:
        return _forward_on_mesh(weights, inputs[:, :, 0].transpose(0, 1), mesh).T[..., None]
    x = _pointwise(weights, "lift", inputs)
    for spectral, kernel, bias in zip(
        weights["spectral"], weights["spatial.weight"], weights["spatial.bias"], strict=True
    ):
        kernel = kernel.contiguous(memory_format=torch.channels_last)
        spatial = functional.conv2d(x.permute(0, 3, 1, 2), kernel, bias, padding=kernel.shape[-1] // 2)
        x = functional.gelu(_add_spectral(spatial.permute(0, 2, 3, 1), x, spectral))
    return _pointwise(weights, "project", x)[..., 0]


def _forward_on_mesh(weights: Mapping[str, Tensor], inputs: Tensor, mesh: MeshModes) -> Tensor:
    """From (nodes, batch, inputs) to (nodes, batch), so that each transform is one matrix product."""
    shapes, mass, knots = (torch.from_numpy(array).to(inputs) for array in (mesh.shapes, mesh.mass, mesh.knots))
    to_modes, x = shapes * mass, _pointwise(weights, "lift", inputs)
    for spectral, kernel, bias in zip(
        weights["spectral"], weights["spatial.weight"], weights["spatial.bias"], strict=True
    ):
        mixed = (to_modes @ x.flatten(1)).view(-1, *x.shape[1:]) @ torch.tensordot(knots, spectral, 1)
        spatial = functional.linear(x, kernel[..., 0, 0], bias)
        x = functional.gelu(torch.addmm(spatial.flatten(1), shapes.T, mixed.flatten(1)).view(x.shape))
    return _pointwise(weights, "project", x)[..., 0]


def _pointwise(weights: Mapping[str, Tensor], name: str, x: Tensor) -> Tensor:
    def through(rows: Tensor) -> Tensor:
        hidden = functional.gelu(functional.linear(rows, weights[f"{name}.0.weight"].T, weights[f"{name}.0.bias"]))
        return functional.linear(hidden, weights[f"{name}.1.weight"].T, weights[f"{name}.1.bias"])

    count = math.prod(x.shape[:-1]) * len(weights[f"{name}.0.bias"]) // _HIDDEN_AT_ONCE
    if x.is_cuda or count < 2:
        return through(x)
    return torch.cat([through(rows) for rows in x.flatten(0, -2).chunk(count)]).view(*x.shape[:-1], -1)


def _add_spectral(spatial: Tensor, x: Tensor, spectral: Tensor) -> Tensor:
    batch, height, width, channels = x.shape
    k = math.isqrt(len(spectral))
    waves = _waves(height, width, k, x.dtype, x.device)

    def apply(name: str, right: Tensor, *shape: int) -> Tensor:
        right = right.reshape(shape)
        return torch.bmm(waves[name].expand(len(right), -1, -1), right)

    x = apply("forward_h", x, batch, height, -1)
    x = apply("forward_w", x, -1, width, channels)
    x = apply("to_modes", x, batch, 2 * (k + 1), -1)
    x = x.reshape(batch, k, 2, k, channels).permute(1, 3, 0, 2, 4).reshape(k * k, 2 * batch, channels)
    x = torch.bmm(x, spectral).reshape(k, k, batch, 4, channels).permute(2, 0, 3, 1, 4)
    x = apply("from_modes", x, batch, 4 * k, -1)
    x = apply("inverse_w", x, -1, 2 * k, channels).reshape(batch, k + 1, -1)
    total = torch.baddbmm(spatial.reshape(batch, height, -1), waves["inverse_h"].expand(batch, -1, -1), x)
    return total.reshape(spatial.shape)


@lru_cache(16)
def _waves(height: int, width: int, modes: int, dtype: torch.dtype, device: torch.device) -> Weights:
    matrices = vars(transform(height, width, modes))
    with torch.inference_mode(False):
        return {name: torch.tensor(m, dtype=dtype, device=device).contiguous() for name, m in matrices.items()}


def _uniform(generator: torch.Generator, fan_in: int, *shape: int) -> Tensor:
    return (2 * torch.rand(shape, generator=generator) - 1) * math.sqrt(3 / fan_in)


def _trunk(spec: OperatorSpec, generator: torch.Generator, gain: float) -> Weights:
    """The lifting, the projection and the full spectral tensors."""
    weights = {}
    for name, sizes in (("lift", (spec.inputs, spec.hidden, spec.width)), ("project", (spec.width, spec.hidden, 1))):
        for layer in (0, 1):
            weights[f"{name}.{layer}.weight"] = _uniform(generator, sizes[layer], *sizes[layer : layer + 2])
            weights[f"{name}.{layer}.bias"] = _uniform(generator, 3 * sizes[layer], sizes[layer + 1])
    weights["project.1.weight"] *= 0.1  # so that training starts near the mean field, or the prior
    weights["project.1.bias"] *= 0
    modes, parts = ((spec.layers, spec.modes), ()) if spec.on_mesh else ((spec.layers, spec.modes**2), (2,))
    size = gain if spec.form == "nopolar" else 1.0
    weights["k.base"] = size * _uniform(generator, 2 * spec.width, *modes, spec.width, spec.width, *parts)
    if spec.form != "nopolar":
        weights["p.base"] = gain / 2 + gain * torch.rand(*modes, spec.width, generator=generator)
    return weights


def _spatial(spec: OperatorSpec, generator: torch.Generator) -> Weights:
    fan_in = spec.width * spec.kernel**2
    return {
        "spatial.weight": _uniform(generator, fan_in, spec.layers, spec.width, spec.width, spec.kernel, spec.kernel),
        "spatial.bias": torch.zeros(spec.layers, spec.width),
    }


def _factors(spec: OperatorSpec, generator: torch.Generator, scale: float) -> Weights:
    """CP factors of unit size. With a small `scale`, every task starts near the shared weights."""
    lengths = [spec.modes] * (1 if spec.on_mesh else 2) + [spec.width] * 2
    fan_in, parts = (1, ()) if spec.on_mesh else (2, (2,))
    weights = {f"k.{i}": _uniform(generator, fan_in, spec.layers, spec.rank, n, *parts) for i, n in enumerate(lengths)}
    weights["k.scale"] = torch.full((spec.layers, spec.rank), float(scale))
    if spec.form != "nopolar":
        weights |= {f"p.{i}": _uniform(generator, 1, spec.layers, spec.rank, n) for i, n in enumerate(lengths[:-1])}
        weights["p.scale"] = torch.full((spec.layers, spec.rank), float(scale))
    return weights
