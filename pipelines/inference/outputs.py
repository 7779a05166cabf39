"""From a network's outputs to the groups of labels that a caller asked for."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pipelines.inference.plan import Plan

Groups = Sequence[Sequence[int]]

FEW_CLASSES = 12  # up to this many, keeping them all costs little


class Outputs:
    """Scores have a channel for "none of them", then one for each group. The highest wins.

    A group scores as its best label. Many classes are merged into groups tile by tile, which can
    move a border slightly where overlapping tiles disagree. Few are merged at the very end.
    """

    def __init__(self, plan: Plan, groups: Groups) -> None:
        self._overlapping = plan.region_labels is not None
        label_of = (0, *plan.region_labels) if plan.region_labels else range(len(plan.classes))
        group_of = {label: number for number, group in enumerate(groups, 1) for label in group}
        numbers = torch.tensor([group_of.get(label, 0) for label in label_of])
        self._members = [(numbers == n).nonzero()[:, 0] for n in range(len(groups) + 1)]
        many = not self._overlapping and len(plan.classes) > FEW_CLASSES
        self._merges_early = many and len(self._members) < len(plan.classes)
        self._group_of_channel = torch.arange(len(self._members)) if self._merges_early else numbers
        self.channels = len(self._members) if self._merges_early else len(plan.classes)

    def reduce(self, logits: Tensor) -> Tensor:
        """What is kept of a tile's logits, to be blended and resampled."""
        return self._merge(logits) if self._merges_early else logits

    def needed(self, kept: Tensor) -> Tensor:
        """The channels that can win in a neighbourhood: those that win somewhere in it."""
        if self._overlapping:
            return torch.arange(len(kept))
        return ((kept - kept.amax(dim=0)).flatten(1).amax(dim=1) == 0).nonzero()[:, 0]

    def scores(self, kept: Tensor) -> Tensor:
        return kept if self._merges_early else self._merge(self._exclusive(kept))

    def winners(self, channels: Tensor, kept: Tensor) -> Tensor:
        """The number of the winning group at each voxel, given the `needed` channels."""
        kept = self._exclusive(kept)
        groups = self._group_of_channel if self._overlapping else self._group_of_channel[channels]
        # As argmax, which is much slower along the first axis.
        wins = (kept - kept.amax(dim=0)).sign_().add_(1)
        return wins.mul_(groups.view(-1, *[1] * (kept.ndim - 1))).amax(dim=0)

    def _exclusive(self, logits: Tensor) -> Tensor:
        """A region shows where it is positive and no later one is."""
        if not self._overlapping:
            return logits
        highest_from = logits.flip(0).cummax(dim=0).values.flip(0)
        shown = torch.minimum(logits[:-1], -highest_from[1:])
        # Halved, the softmax of a lone region's two scores is its sigmoid.
        return torch.cat([-highest_from[:1], shown, logits[-1:]]) / 2

    def _merge(self, scores: Tensor) -> Tensor:
        never = scores.new_full(scores.shape[1:], -1e4)  # for a group whose labels another took
        return torch.stack(
            [scores[members].amax(dim=0) if len(members) else never for members in self._members]
        )
