"""From a network's outputs to the groups of labels that a caller asked for."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pipelines.inference.plan import Plan

Groups = Sequence[Sequence[int]]


class Outputs:
    """Scores have a channel for "none of them", then one for each group. The highest wins.

    A group scores as its best label, so it wins exactly where one of its labels would have.
    """

    def __init__(self, plan: Plan, groups: Groups) -> None:
        self._overlapping = plan.region_labels is not None
        label_of = (0, *plan.region_labels) if plan.region_labels else range(len(plan.classes))
        group_of = {label: number for number, group in enumerate(groups, 1) for label in group}
        members = [
            [channel for channel, label in enumerate(label_of) if group_of.get(label, 0) == number]
            for number in range(len(groups) + 1)
        ]
        self._members = None if members == [[n] for n in range(len(label_of))] else members
        self.channels = len(plan.classes) if self._overlapping else len(members)

    def reduce(self, logits: Tensor) -> Tensor:
        """What is kept of a tile's logits, to be blended and resampled."""
        return logits if self._overlapping else self._merge(logits)

    def needed(self, kept: Tensor) -> Tensor:
        """The channels that can win in a neighbourhood: those that win somewhere in it."""
        if self._overlapping:
            return torch.arange(len(kept))
        return ((kept - kept.amax(dim=0)).flatten(1).amax(dim=1) == 0).nonzero()[:, 0]

    def scores(self, kept: Tensor) -> Tensor:
        if not self._overlapping:
            return kept
        # A region shows where it is positive and no later one is. Halved, the softmax of a lone
        # region's two scores is its sigmoid.
        highest_from = kept.flip(0).cummax(dim=0).values.flip(0)
        shown = torch.minimum(kept[:-1], -highest_from[1:])
        return self._merge(torch.cat([-highest_from[:1], shown, kept[-1:]]) / 2)

    def winners(self, channels: Tensor, kept: Tensor) -> Tensor:
        """The number of the winning group at each voxel, given the `needed` channels."""
        if self._overlapping:
            kept = self.scores(kept)
            channels = torch.arange(len(kept))
        # As argmax, which is ten times slower along the first axis.
        wins = (kept - kept.amax(dim=0)).sign_().add_(1)
        return wins.mul_(channels.view(-1, *[1] * (kept.ndim - 1))).amax(dim=0)

    def _merge(self, scores: Tensor) -> Tensor:
        if self._members is None:
            return scores
        return torch.stack([scores[members].amax(dim=0) for members in self._members])
