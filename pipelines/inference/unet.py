"""The U-Net with a plain or a residual encoder, under nnU-Net's parameter names.

No convolution in front of a norm has a bias, since the norm would take it away again.
"""

import torch
from torch import Tensor, nn

from pipelines.inference.layers import Conv, InstanceNorm, MeanPool, named
from pipelines.inference.plan import Plan, Triple, UNetShape

_ONE = (1, 1, 1)


def _conv(
    shape: UNetShape,
    inputs: int,
    outputs: int,
    kernel: Triple,
    stride: Triple,
    activation: bool = True,
) -> nn.Module:
    padding = (kernel[0] // 2, kernel[1] // 2, kernel[2] // 2)
    layers = named(
        conv=Conv(inputs, outputs, kernel, stride, padding, bias=False),
        norm=InstanceNorm(outputs, shape.norm_eps)
        if shape.norm == "instance"
        else nn.BatchNorm3d(outputs, shape.norm_eps, momentum=0.03),
    )
    if activation:
        layers.add_module("nonlin", nn.LeakyReLU(shape.leak, inplace=True))
    return layers


def _convs(shape: UNetShape, stage: int, inputs: int, count: int, stride: Triple) -> nn.Module:
    width, kernel = shape.widths[stage], shape.kernels[stage]
    convs = [
        _conv(shape, width if i else inputs, width, kernel, _ONE if i else stride)
        for i in range(count)
    ]
    return named(convs=nn.Sequential(*convs))


class _ResidualBlock(nn.Module):
    def __init__(self, shape: UNetShape, stage: int, inputs: int, stride: Triple) -> None:
        super().__init__()
        width, kernel = shape.widths[stage], shape.kernels[stage]
        self.conv1 = _conv(shape, inputs, width, kernel, stride)
        self.conv2 = _conv(shape, width, width, kernel, _ONE, activation=False)
        self.nonlin = nn.LeakyReLU(shape.leak, inplace=True)
        self.skip = nn.Sequential()
        if stride != _ONE:
            self.skip.append(MeanPool(stride))
        if inputs != width:
            self.skip.append(_conv(shape, inputs, width, _ONE, _ONE, activation=False))

    def forward(self, features: Tensor) -> Tensor:
        added: Tensor = self.nonlin(self.conv2(self.conv1(features)) + self.skip(features))
        return added


class _Encoder(nn.Module):
    def __init__(self, shape: UNetShape, channels: int) -> None:
        super().__init__()
        self.stem = _convs(shape, 0, channels, 1, _ONE) if shape.residual else nn.Identity()
        self.stages = nn.ModuleList()
        inputs = shape.widths[0] if shape.residual else channels
        for stage, width in enumerate(shape.widths):
            count, stride = shape.encoder_convs[stage], shape.strides[stage]
            if shape.residual:
                blocks = [
                    _ResidualBlock(shape, stage, width if i else inputs, _ONE if i else stride)
                    for i in range(count)
                ]
                self.stages.append(named(blocks=nn.Sequential(*blocks)))
            else:
                self.stages.append(nn.Sequential(_convs(shape, stage, inputs, count, stride)))
            inputs = width

    def forward(self, image: Tensor) -> list[Tensor]:
        skips = []
        features = self.stem(image)
        for stage in self.stages:
            features = stage(features)
            skips.append(features)
        return skips


class _Decoder(nn.Module):
    def __init__(self, shape: UNetShape, classes: int) -> None:
        super().__init__()
        widths, upwards = shape.widths, range(len(shape.widths) - 2, -1, -1)
        self.transpconvs = nn.ModuleList(
            nn.ConvTranspose3d(widths[s + 1], widths[s], shape.strides[s + 1], shape.strides[s + 1])
            for s in upwards
        )
        self.stages = nn.ModuleList(
            _convs(shape, s, 2 * widths[s], count, _ONE)
            for s, count in zip(upwards, shape.decoder_convs, strict=True)
        )
        head = nn.Conv3d(widths[0], classes, 1)
        assert head.bias is not None
        head.bias.data[1:] -= 3  # most voxels are background; training starts from that guess
        self.seg_layers = nn.ModuleDict({str(len(self.stages) - 1): head})

    def forward(self, skips: list[Tensor]) -> Tensor:
        features = skips.pop()
        for up, stage in zip(self.transpconvs, self.stages, strict=True):
            features = stage(torch.cat([up(features), skips.pop()], dim=1))
        return features


class UNet(nn.Module):
    def __init__(self, shape: UNetShape, channels: int, classes: int) -> None:
        super().__init__()
        self.encoder = _Encoder(shape, channels)
        self.decoder = _Decoder(shape, classes)

    @staticmethod
    def of(plan: Plan) -> "UNet":
        return UNet(plan.network, plan.inputs, len(plan.classes))

    @property
    def head(self) -> nn.Conv3d:
        (head,) = self.decoder.seg_layers.values()
        assert isinstance(head, nn.Conv3d)
        return head

    def features(self, image: Tensor) -> Tensor:
        """What the head turns into logits."""
        features: Tensor = self.decoder(self.encoder(image))
        return features

    def forward(self, image: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(image))
        return logits
