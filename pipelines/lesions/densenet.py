"""DenseNet-121 (Huang et al. 2017) in 3D, under the parameter names of MONAI's.

Importing MONAI would hold up a process's first lesion for longer than the whole analysis takes.
"""

import torch
from torch import Tensor, nn

from pipelines.inference.layers import named

LAYERS_IN_BLOCKS = 6, 12, 24, 16
BOTTLENECK = 4  # times the growth


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv3d:
    conv = nn.Conv3d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    if not conv.weight.is_meta:  # as when loading, where this would import torch's compiler
        nn.init.kaiming_normal_(conv.weight)
    return conv


def _preactivated(inputs: int, outputs: int, kernel: int, suffix: str = "") -> dict[str, nn.Module]:
    return {
        f"norm{suffix}": nn.BatchNorm3d(inputs),
        f"relu{suffix}": nn.ReLU(inplace=True),
        f"conv{suffix}": _conv(inputs, outputs, kernel),
    }


class _DenseLayer(nn.Module):
    def __init__(self, inputs: int, growth: int) -> None:
        super().__init__()
        narrow = BOTTLENECK * growth
        self.layers = named(
            **_preactivated(inputs, narrow, 1, "1"), **_preactivated(narrow, growth, 3, "2")
        )

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([features, self.layers(features)], dim=1)


def densenet121(channels: int, width: int, growth: int) -> nn.Module:
    """With one output. `width` is that of the first convolution."""
    features = named(
        conv0=_conv(channels, width, 7, stride=2),
        norm0=nn.BatchNorm3d(width),
        relu0=nn.ReLU(inplace=True),
        pool0=nn.MaxPool3d(3, 2, 1),
    )
    for block, count in enumerate(LAYERS_IN_BLOCKS, 1):
        layers = {
            f"denselayer{n + 1}": _DenseLayer(width + n * growth, growth) for n in range(count)
        }
        features.add_module(f"denseblock{block}", named(**layers))
        width += count * growth
        if block < len(LAYERS_IN_BLOCKS):
            halving = named(**_preactivated(width, width // 2, 1), pool=nn.AvgPool3d(2))
            features.add_module(f"transition{block}", halving)
            width //= 2
    features.add_module("norm5", nn.BatchNorm3d(width))
    out = nn.Linear(width, 1)
    nn.init.zeros_(out.bias)
    head = named(relu=nn.ReLU(), pool=nn.AdaptiveAvgPool3d(1), flatten=nn.Flatten(), out=out)
    return named(features=features, class_layers=head)
