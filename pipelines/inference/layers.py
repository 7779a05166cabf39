"""Layers whose PyTorch forms are slow, wrong or missing, mostly for channels-last data on a CPU."""

from collections import OrderedDict
from math import gcd

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipelines.inference.plan import Triple


def named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


class Conv(nn.Conv3d):
    """It trains in float32 on an input with fewer slices than its kernel.

    There, oneDNN's bfloat16 gradient of the weights is made of uninitialised memory.
    """

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cuda or not torch.is_grad_enabled() or input.shape[2] >= self.kernel_size[0]:
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).to(input.dtype)


class InstanceNorm(nn.InstanceNorm3d):
    """On the CPU, and outside training, it overwrites its input."""

    def __init__(self, channels: int, eps: float) -> None:
        super().__init__(channels, eps, affine=True)

    def forward(self, features: Tensor) -> Tensor:
        if features.is_cuda or torch.is_grad_enabled():
            return super().forward(features)
        channels = self.num_features
        voxels_first = features.movedim(1, -1).contiguous()
        for sample in voxels_first.view(len(features), -1, channels):
            # One running sum over two million voxels would lose three digits; 64 of them do not.
            lanes = gcd(len(sample), 64)
            unused = torch.zeros(lanes * channels)
            means, variances = (
                statistic.view(lanes, channels)
                for statistic in torch.batch_norm_update_stats(
                    sample.view(-1, lanes * channels), unused, unused.clone(), 0.0
                )
            )
            mean, variance = means.mean(0), variances.mean(0) + means.var(0, correction=0)
            out = (sample, torch.empty(0), torch.empty(0))
            torch.native_batch_norm(
                sample, self.weight, self.bias, mean, variance, False, 0.0, self.eps, out=out
            )
        return voxels_first.movedim(-1, 1)


class MeanPool(nn.Module):
    def __init__(self, stride: Triple) -> None:
        super().__init__()
        self.stride = stride

    def forward(self, features: Tensor) -> Tensor:
        channels = features.shape[1]
        kernel = features.new_ones(channels, 1, *self.stride)
        return functional.conv3d(
            features, kernel / kernel[0].sum(), None, self.stride, 0, 1, channels
        )
