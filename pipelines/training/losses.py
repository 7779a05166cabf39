"""Dice plus cross-entropy, and deep supervision."""

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from pipelines.geometry.volume import Array
from pipelines.inference.device import training_precision
from pipelines.inference.mamba import MambaUNet
from pipelines.inference.unet import UNet

Trained = TypeVar("Trained", bound=UNet | MambaUNet)

IGNORED = -1
MAMBA_LEVEL_WEIGHTS = (1.0, 0.3, 0.2, 0.1)


def dice_and_cross_entropy(
    logits: Tensor, target: Tensor, dice_weights: Tensor, stands_for: Tensor | None = None
) -> Tensor:
    """`stands_for[n, a, b]` is 1 where, in patch n, the label a may hide the class b."""
    probabilities = logits.float().contiguous().flatten(2).softmax(dim=1)
    target = target.flatten(1)
    known = target != IGNORED
    if stands_for is not None:
        probabilities = stands_for @ probabilities
    right = probabilities.gather(1, target.clamp(min=0)[:, None])[:, 0]
    cross_entropy = -(right.add(1e-6).log() * known).sum() / known.sum().clamp(min=1)
    zeros = torch.zeros_like(dice_weights)
    classes = target.clamp(min=0).flatten()
    overlap = zeros.index_add(0, classes, (right * known).flatten())
    truth = zeros.index_add(0, classes, known.flatten().float())
    # Not by `@`: its gradient is a batched outer product, which on CUDA needs Triton to compile.
    marked = (probabilities * known[:, None]).sum(dim=(0, 2))
    return cross_entropy + (1 - (2 * overlap + 50) / (marked + truth + 50)) @ dice_weights


def collated(patches: Iterable[tuple[Array, Array]]) -> tuple[Tensor, Tensor]:
    """Pairs of an image and its target, as a batch with one channel."""
    images, targets = (torch.from_numpy(np.stack(each)) for each in zip(*patches, strict=True))
    return images[:, None], targets


class Supervised(nn.Module, Generic[Trained]):
    """A U-Net in training. With `deep`, the decoder's coarser stages have heads of their own."""

    def __init__(self, network: Trained, deep: bool) -> None:
        super().__init__()
        self.network: Trained = network
        ups = list(network.decoder.transpconvs)[2:] if deep and isinstance(network, UNet) else []
        classes = network.head.out_channels
        self.heads = nn.ModuleList(nn.Conv3d(up.weight.shape[0], classes, 1) for up in ups)  # type: ignore[arg-type,index]
        self._ups = ups

    def loss(
        self, inputs: Tensor, target: Tensor, of: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        """In a U-Net, each step down counts half as much. A Mamba U-Net has heads of its own."""
        device = self.network.head.weight.device
        inputs, target = inputs.to(device), target.to(device)
        coarse: list[Tensor] = []
        hooks = [
            up.register_forward_pre_hook(lambda _, given: coarse.append(given[0]))
            for up in self._ups
        ]
        with training_precision(device):
            outputs = self.network(inputs.to(memory_format=torch.channels_last_3d))
            weights = list(MAMBA_LEVEL_WEIGHTS)
            if isinstance(self.network, UNet):
                below = [head(each) for head, each in zip(self.heads, coarse, strict=True)]
                outputs = [outputs, *below[::-1]]
                weights = [0.5**depth for depth in range(len(outputs))]
        for hook in hooks:
            hook.remove()
        losses = []
        for weight, logits in zip(weights, outputs, strict=False):
            z, y, x = (n // m for n, m in zip(target.shape[1:], logits.shape[2:], strict=True))
            losses.append(weight * of(logits, target[:, z // 2 :: z, y // 2 :: y, x // 2 :: x]))
        return torch.stack(losses).sum() / sum(weights[: len(losses)])
