"""Labels that leave a choice, and the loss for them.

A voxel's label is the set of tissues that it may be, with a bit for each. So scans that label
different structures, and parts of several scans in one patch, all teach the same classes.
"""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from pipelines.clinical.structures import CONTEXT_ORGANS
from pipelines.geometry.volume import Array
from pipelines.inference.plan import Plan
from pipelines.training.cases import GLAND, PARTS, TISSUE_OF, Tissue

# The first four are the gland model's.
CLASSES = (
    *("other", "pancreas", "veins", "arteries"),
    *("tumour", "pancreatic_duct", "bile_duct", "cyst"),
)
LESIONS = (Tissue.LESION, Tissue.CYST)
ORGANS = tuple(TISSUE_OF[name] for name in CONTEXT_ORGANS)
SMOOTHING_VOXELS = 40
KIND_WEIGHT, MISS_WEIGHT = 0.3, 0.05

Groups = Mapping[tuple[Tissue, ...], float]  # each with the weight of its Dice


def bits(tissues: Iterable[int]) -> int:
    return sum(1 << tissue for tissue in set(tissues))


ANYTHING = bits(Tissue)


def possible_tissues(tissue: Array, given: Collection[Tissue]) -> Array:
    """A tissue that is not `given` may hide in the parenchyma's label or in the background."""
    in_gland = {Tissue.LESION, Tissue.DUCT, Tissue.BILE_DUCT} - set(given)
    in_gland |= {Tissue.CYST} if not set(LESIONS) & set(given) else set()
    outside = {Tissue.VEIN, Tissue.ARTERY, Tissue.BILE_DUCT, *ORGANS} - set(given)
    if Tissue.PARENCHYMA not in given:
        outside |= {Tissue.PARENCHYMA, *in_gland}
    table = np.array([1 << each for each in Tissue], np.int32)
    table[Tissue.OTHER] |= bits(outside)
    table[[Tissue.PARENCHYMA, *PARTS]] = bits({Tissue.PARENCHYMA, *in_gland})
    table[Tissue.UNKNOWN] = ANYTHING
    return np.asarray(table[tissue])


def class_of_tissues(plan: Plan) -> list[int]:
    """A tissue without a class of its own is gland if it lies in the gland, else background."""
    own = {TISSUE_OF[name]: labels[0] for name, labels in plan.structures.items()}
    return [own.get(each, own[Tissue.PARENCHYMA] if each in GLAND else 0) for each in Tissue]


class PartialLabelLoss:
    """Cross-entropy of the classes that a voxel may be, plus Dice of groups of tissues.

    A voxel counts for a group's Dice only if its label decides whether it belongs to the group.
    `by_patch` is for groups whose small members a large one in the batch would outweigh.
    """

    def __init__(
        self,
        plan: Plan,
        by_batch: Groups,
        by_patch: Groups,
        device: torch.device,
    ) -> None:
        class_of, count = np.array(class_of_tissues(plan)), len(plan.classes)
        self._tissues = [bits(np.flatnonzero(class_of == n).tolist()) for n in range(count)]
        self._pooled, groups = len(by_batch), [*by_batch, *by_patch]
        self._weights = torch.tensor([*by_batch.values(), *by_patch.values()], device=device)
        members = torch.zeros(len(groups), count)
        for row, group in zip(members, groups, strict=True):
            row[class_of[list(group)].tolist()] = 1
        self._members = members.to(device)
        self._lesion = groups.index(LESIONS) if LESIONS in groups else None

    def target(self, possible: Tensor) -> Tensor:
        """From bits for tissues to bits for classes."""
        target = torch.zeros_like(possible)
        for number, tissues in enumerate(self._tissues):
            target |= (possible & tissues).clamp_(max=1) << number
        return target

    def __call__(self, logits: Tensor, target: Tensor) -> Tensor:
        # Classes first: sums over a last axis of eight are several times slower.
        probabilities = logits.flatten(2).contiguous().float().softmax(dim=1)
        classes = torch.arange(len(self._tissues), dtype=target.dtype, device=target.device)
        allowed = (target.flatten(1)[:, None] >> classes[:, None] & 1).float()
        choices = allowed.sum(dim=1, keepdim=True)
        log_right = (probabilities * allowed).sum(dim=1).add(1e-6).log()
        cross_entropy = -log_right.sum() / (choices < len(classes)).sum().clamp(min=1)

        within = self._members @ allowed
        inside, outside = (within - choices + 1).clamp_(min=0), within.neg_().add_(1).clamp_(min=0)
        # As one product: for a single group the gradient of each would be a batched outer
        # product, which on CUDA needs Triton to compile.
        sums = torch.cat([inside, outside], dim=1) @ probabilities.transpose(1, 2)
        overlap, false = ((each * self._members).sum(dim=2) for each in sums.chunk(2, dim=1))
        total = overlap + false + inside.sum(dim=2)
        pooled, apart = (
            (2 * each + SMOOTHING_VOXELS) / (whole + SMOOTHING_VOXELS)
            for each, whole in ((overlap.sum(dim=0), total.sum(dim=0)), (overlap, total))
        )
        dice = torch.cat([pooled[: self._pooled], apart.mean(dim=0)[self._pooled :]])
        loss = cross_entropy + (1 - dice) @ self._weights
        if self._lesion is None:
            return loss
        # Dice has no gradient for a class that is never predicted, and cysts have too few voxels
        # to count in the plain cross-entropy. So each patch's lesion voxels get their own mean.
        in_lesion = inside[:, self._lesion]
        as_lesion = (
            (probabilities * self._members[self._lesion, :, None]).sum(dim=1).add(1e-6).log()
        )
        own = KIND_WEIGHT * (as_lesion - log_right) - MISS_WEIGHT * as_lesion
        return (
            loss + ((own * in_lesion).sum(dim=1) / (in_lesion.sum(dim=1) + SMOOTHING_VOXELS)).mean()
        )
