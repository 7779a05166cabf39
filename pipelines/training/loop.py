"""The one training loop: seeded, resumable, on CPU or GPU."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pipelines.progress import Progress

CHECKPOINT_EVERY = 100


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float
    weight_decay: float = 0.05
    seed: int = 0
    as_nnunet: bool = False  # SGD with Nesterov momentum, and polynomial decay
    adam: bool = False  # with `as_nnunet`: Adam in place of SGD

    def lasting(self, steps: int | None) -> "Schedule":
        return replace(self, steps=steps or self.steps)

    def rate(self, step: int) -> float:
        if self.as_nnunet:
            return self.learning_rate * math.pow(1 - step / self.steps, 0.9)
        warm_up = min(1.0, (step + 1) / (0.02 * self.steps + 1))
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * step / self.steps)) / 2


class _Optimiser:
    """Muon on the inner convolutions and AdamW on the rest, unless the schedule says SGD."""

    def __init__(self, network: nn.Module, schedule: Schedule) -> None:
        self._matrices: list[tuple[nn.Parameter, Tensor]] = []
        self.parts: list[torch.optim.Optimizer]
        if schedule.as_nnunet and schedule.adam:
            self.parts = [
                torch.optim.Adam(network.parameters(), weight_decay=schedule.weight_decay)
            ]
            return
        if schedule.as_nnunet:
            decay = schedule.weight_decay
            self.parts = [
                torch.optim.SGD(
                    network.parameters(), momentum=0.99, weight_decay=decay, nesterov=True
                )
            ]
            return
        inner = [p for p in network.parameters() if p.ndim == 5 and min(p.shape[:2]) >= 16]
        rest = [p for p in network.parameters() if all(p is not q for q in inner)]
        # Muon takes matrices only: give it views that share the kernels' memory.
        self._matrices = [(p, p.data.movedim(1, -1).view(len(p), -1)) for p in inner]
        self.parts = [torch.optim.AdamW(rest, weight_decay=0.0, fused=True)]
        if matrices := [matrix for _, matrix in self._matrices]:
            decay = schedule.weight_decay
            self.parts.append(
                torch.optim.Muon(matrices, weight_decay=decay, adjust_lr_fn="match_rms_adamw")
            )

    def step(self, rate: float) -> None:
        for kernel, matrix in self._matrices:
            assert kernel.grad is not None
            matrix.grad = kernel.grad.movedim(1, -1).reshape(matrix.shape)
        for part in self.parts:
            part.param_groups[0]["lr"] = rate
            part.step()


def is_finished(checkpoint: Path, schedule: Schedule) -> bool:
    if not checkpoint.exists():
        return False
    step: int = torch.load(checkpoint, map_location="cpu", weights_only=True, mmap=True)["step"]
    return step >= schedule.steps


def fit(
    network: nn.Module,
    batch_loss: Callable[[np.random.Generator], Tensor],
    schedule: Schedule,
    checkpoint: Path,
    progress: Progress,
    until: int | None = None,
) -> None:
    """Train a placed network up to step `until`, going on from `checkpoint` if it exists.

    Each step draws from a generator of its own, so a resumed run sees the same batches.
    """
    optimiser = _Optimiser(network, schedule)
    done = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
        network.load_state_dict(saved["network"])
        for part, state in zip(optimiser.parts, saved["optimiser"], strict=True):
            part.load_state_dict(state)
        done = saved["step"]
    stop = schedule.steps if until is None else until
    network.train()
    for step in range(done, stop):
        loss = batch_loss(np.random.default_rng([schedule.seed, step]))
        if not torch.isfinite(loss):
            raise FloatingPointError(f"the loss is {loss.item()} at step {step}")
        network.zero_grad()
        torch.autograd.backward(loss)
        norm = nn.utils.clip_grad_norm_(network.parameters(), 12.0 if schedule.as_nnunet else 2.0)
        if not torch.isfinite(norm):  # or the checkpoint would be saved with it
            raise FloatingPointError(f"the gradient is {norm.item()} at step {step}")
        optimiser.step(schedule.rate(step))
        progress(checkpoint.stem, step + 1, schedule.steps)
        if (step + 1) % CHECKPOINT_EVERY == 0 or step + 1 == stop:
            states = [part.state_dict() for part in optimiser.parts]
            partial = checkpoint.with_suffix(".partial")
            partial.parent.mkdir(parents=True, exist_ok=True)
            torch.save(
                {"network": network.state_dict(), "optimiser": states, "step": step + 1}, partial
            )
            partial.replace(checkpoint)
    network.eval()
