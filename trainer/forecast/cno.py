"""The convolutional neural operator (Raonic et al., 2023) on a periodic square."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from runtime.operator.resampling import SLOPE, resampling

LEVELS = 3


class FilteredActivation(nn.Module):
    """A leaky ReLU applied on a grid twice as fine, then filtered down to `new` points a side.

    The kink makes frequencies that the grid cannot hold. This removes them before they alias.
    """

    up: Tensor
    down: Tensor

    def __init__(self, old: int, new: int) -> None:
        super().__init__()
        self.register_buffer("up", torch.tensor(resampling(old, 2 * old)).float(), persistent=False)
        self.register_buffer("down", torch.tensor(resampling(2 * old, new)).float(), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        fine = functional.leaky_relu(_left(self.up, values) @ self.up.T, SLOPE, inplace=True)
        return fine if len(self.down) == len(self.up) else _left(self.down, fine @ self.down.T)


def _left(matrix: Tensor, values: Tensor) -> Tensor:
    # `matrix @ values` would transpose and copy `values`.
    planes = values.flatten(0, 1)
    return torch.bmm(matrix.expand(len(planes), -1, -1), planes).unflatten(0, values.shape[:2])


class Block(nn.Sequential):
    """A convolution and a filtered activation, which may halve or double the grid."""

    def __init__(self, inputs: int, outputs: int, old: int, new: int) -> None:
        super().__init__(convolution(inputs, outputs), FilteredActivation(old, new))
        self.new = new


class Residual(nn.Sequential):
    def __init__(self, channels: int, grid: int) -> None:
        super().__init__(Block(channels, channels, grid, grid), convolution(channels, channels))

    def forward(self, values: Tensor) -> Tensor:
        return values + super().forward(values)


class Level(nn.Module):
    """One level of the U: a residual block beside the way down and back up, and a convolution that joins the two."""

    def __init__(self, channels: int, grid: int, below: int) -> None:
        super().__init__()
        self.skip = Residual(channels, grid)
        self.detour = nn.Sequential(
            Block(channels, 2 * channels, grid, grid // 2),
            Level(2 * channels, grid // 2, below - 1) if below > 1 else Residual(2 * channels, grid // 2),
            Block(2 * channels, channels, grid // 2, grid),
        )
        self.join = convolution(2 * channels, channels)

    def forward(self, values: Tensor) -> Tensor:
        return self.join(torch.cat([self.skip(values), self.detour(values)], dim=1))


class CNO(nn.Sequential):
    """(batch, inputs, grid, grid) to (batch, outputs, grid, grid). `width` channels, doubled at each level."""

    def __init__(self, inputs: int, outputs: int, grid: int, width: int) -> None:
        super().__init__(convolution(inputs, width), Level(width, grid, LEVELS), convolution(width, outputs))


def convolution(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="circular")
