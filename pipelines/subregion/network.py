"""A residual U-Net that equals MONAI's `UNet` with one unit for each stage, parameters' names too.

Every CT needs it, and importing MONAI would take a third of the time that `run` needs to start.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pipelines.inference.layers import named


def _activated(conv: nn.Conv3d | nn.ConvTranspose3d) -> nn.Sequential:
    return named(conv=conv, adn=named(N=nn.BatchNorm3d(conv.out_channels), A=nn.PReLU()))


class _ResidualUnit(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1, is_last: bool = False) -> None:
        super().__init__()
        conv = nn.Conv3d(inputs, outputs, 3, stride, 1)
        self.conv = named(unit0=named(conv=conv) if is_last else _activated(conv))
        self.residual: nn.Module = nn.Identity()
        if stride > 1:
            self.residual = nn.Conv3d(inputs, outputs, 3, stride, 1)
        elif inputs != outputs:
            self.residual = nn.Conv3d(inputs, outputs, 1)

    def forward(self, features: Tensor) -> Tensor:
        added: Tensor = self.conv(features) + self.residual(features)
        return added


class _Skipped(nn.Module):
    def __init__(self, submodule: nn.Module) -> None:
        super().__init__()
        self.submodule = submodule

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([features, self.submodule(features)], dim=1)


def _level(inputs: int, outputs: int, widths: Sequence[int], is_top: bool = False) -> nn.Module:
    width, *deeper = widths
    is_lowest = len(deeper) == 1
    inner = _ResidualUnit(width, deeper[0]) if is_lowest else _level(width, width, deeper)
    joined = width + (deeper[0] if is_lowest else width)
    up = _activated(nn.ConvTranspose3d(joined, outputs, 3, 2, 1, output_padding=1))
    return nn.Sequential(
        _ResidualUnit(inputs, width, stride=2),
        _Skipped(inner),
        nn.Sequential(up, _ResidualUnit(outputs, outputs, is_last=is_top)),
    )


def residual_unet(channels: int, classes: int, widths: Sequence[int]) -> nn.Module:
    return named(model=_level(channels, classes, widths, is_top=True))
