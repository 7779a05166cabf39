"""A plain 3D U-Net, with nnU-Net's parameter names."""

from collections import OrderedDict

import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn


class UNetShape(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    widths: tuple[int, ...]
    encoder_convs: tuple[int, ...]
    decoder_convs: int

    @property
    def multiple(self) -> int:
        """Each side of an input must be a multiple of this."""
        return int(2 ** (len(self.widths) - 1))


def _stage(inputs: int, outputs: int, count: int, stride: int = 1) -> nn.Module:
    # Batch norm, unlike instance norm, gives the same answer whatever else is in the tile.
    convs = [
        nn.Sequential(
            OrderedDict(
                conv=nn.Conv3d(
                    outputs if i else inputs, outputs, 3, 1 if i else stride, 1, bias=False
                ),
                norm=nn.BatchNorm3d(outputs, momentum=0.03),
                nonlin=nn.LeakyReLU(inplace=True),
            )
        )
        for i in range(count)
    ]
    return nn.Sequential(OrderedDict(convs=nn.Sequential(*convs)))


class _Encoder(nn.Module):
    def __init__(self, shape: UNetShape, channels: int) -> None:
        super().__init__()
        inputs = (channels, *shape.widths)
        self.stages = nn.ModuleList(
            nn.Sequential(_stage(inputs[i], width, shape.encoder_convs[i], 2 if i else 1))
            for i, width in enumerate(shape.widths)
        )

    def forward(self, image: Tensor) -> list[Tensor]:
        skips = []
        for stage in self.stages:
            image = stage(image)
            skips.append(image)
        return skips


class _Decoder(nn.Module):
    def __init__(self, shape: UNetShape, classes: int) -> None:
        super().__init__()
        widths = shape.widths[::-1]
        self.transpconvs = nn.ModuleList(
            nn.ConvTranspose3d(below, width, 2, 2)
            for below, width in zip(widths, widths[1:], strict=False)
        )
        self.stages = nn.ModuleList(_stage(2 * w, w, shape.decoder_convs) for w in widths[1:])
        self.last = str(len(self.stages) - 1)
        head = nn.Conv3d(widths[-1], classes, 1)
        assert head.bias is not None
        head.bias.data[1:] -= 3  # most voxels are background; training starts from that guess
        self.seg_layers = nn.ModuleDict({self.last: head})

    def forward(self, skips: list[Tensor]) -> Tensor:
        features = skips.pop()
        for up, stage in zip(self.transpconvs, self.stages, strict=True):
            features = stage(torch.cat([up(features), skips.pop()], dim=1))
        logits: Tensor = self.seg_layers[self.last](features)
        return logits


class PlainUNet(nn.Module):
    def __init__(self, shape: UNetShape, channels: int, classes: int) -> None:
        super().__init__()
        self.encoder = _Encoder(shape, channels)
        self.decoder = _Decoder(shape, classes)

    def forward(self, image: Tensor) -> Tensor:
        logits: Tensor = self.decoder(self.encoder(image))
        return logits
