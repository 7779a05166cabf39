"""Dice plus cross-entropy, for labels that may leave classes out, and at several depths."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from pipelines.inference.device import training_precision
from pipelines.inference.unet import UNet

IGNORED = -1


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
    marked = (probabilities @ known[..., None].float()).sum(dim=(0, 2))
    return cross_entropy + (1 - (2 * overlap + 50) / (marked + truth + 50)) @ dice_weights


class Supervised(nn.Module):
    """A U-Net in training. With `deep`, the decoder's coarser stages have heads of their own."""

    def __init__(self, network: UNet, deep: bool) -> None:
        super().__init__()
        self.network = network
        ups = list(network.decoder.transpconvs)[2:] if deep else []
        classes = network.head.out_channels
        self.heads = nn.ModuleList(nn.Conv3d(up.weight.shape[0], classes, 1) for up in ups)  # type: ignore[arg-type,index]
        self._ups = ups

    def loss(
        self, inputs: Tensor, target: Tensor, of: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        """Each step down counts half as much."""
        coarse: list[Tensor] = []
        hooks = [
            up.register_forward_pre_hook(lambda _, given: coarse.append(given[0]))
            for up in self._ups
        ]
        with training_precision(inputs.device):
            outputs = [self.network(inputs.to(memory_format=torch.channels_last_3d))]
            outputs += [head(each) for head, each in zip(self.heads, coarse, strict=True)][::-1]
        for hook in hooks:
            hook.remove()
        losses = []
        for depth, logits in enumerate(outputs):
            z, y, x = (n // m for n, m in zip(target.shape[1:], logits.shape[2:], strict=True))
            losses.append(of(logits, target[:, ::z, ::y, ::x]) / 2**depth)
        total: Tensor = torch.stack(losses).sum() / (2 - 2 ** (1 - len(losses)))
        return total
