"""The one training loop: seeded, resumable, on CPU or GPU."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Generic, Literal, TypeVar

import numpy as np
import torch
from torch import Tensor, nn, optim
from torch.utils.data import DataLoader, Dataset

from pipelines.inference.device import Network, place
from pipelines.training.work_folder import TrainingContext

Batch = TypeVar("Batch")

CHECKPOINT_EVERY = 100


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float
    weight_decay: float = 0.05
    # SGD and Adam are set up as in nnU-Net, with polynomial decay. Muon has a cosine schedule.
    optimiser: Literal["muon", "sgd", "adam"] = "muon"

    def rate(self, step: int) -> float:
        if self.optimiser != "muon":
            return self.learning_rate * math.pow(1 - step / self.steps, 0.9)
        warm_up = min(1.0, (step + 1) / (0.02 * self.steps + 1))
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * step / self.steps)) / 2


class _Optimiser:
    """Muon on the inner convolutions and AdamW on the rest, unless the schedule names another."""

    def __init__(self, network: nn.Module, schedule: Schedule) -> None:
        self._matrices: list[tuple[nn.Parameter, Tensor]] = []
        self.parts: list[optim.Optimizer]
        parameters, decay = list(network.parameters()), schedule.weight_decay
        if schedule.optimiser == "adam":
            self.parts = [optim.Adam(parameters, weight_decay=decay)]
            return
        if schedule.optimiser == "sgd":
            self.parts = [optim.SGD(parameters, momentum=0.99, weight_decay=decay, nesterov=True)]
            return
        inner = [p for p in parameters if p.ndim == 5 and min(p.shape[:2]) >= 16]
        rest = [p for p in parameters if all(p is not q for q in inner)]
        # Muon takes matrices only: give it views that share the kernels' memory.
        self._matrices = [(p, p.data.movedim(1, -1).view(len(p), -1)) for p in inner]
        self.parts = [optim.AdamW(rest, weight_decay=0.0, fused=True)]
        if matrices := [matrix for _, matrix in self._matrices]:
            muon = optim.Muon(matrices, weight_decay=decay, adjust_lr_fn="match_rms_adamw")
            self.parts.append(muon)

    def step(self, rate: float) -> None:
        for kernel, matrix in self._matrices:
            assert kernel.grad is not None
            matrix.grad = kernel.grad.movedim(1, -1).reshape(matrix.shape)
        for part in self.parts:
            part.param_groups[0]["lr"] = rate
            part.step()


@dataclass(frozen=True)
class _Batches(Dataset[Batch], Generic[Batch]):
    """Each step has a generator of its own, so it gets the same batch in any run or process."""

    draw: Callable[[np.random.Generator], Batch]
    context: TrainingContext

    def __getitem__(self, step: int) -> Batch:
        return self.draw(np.random.default_rng([self.context.seed, step]))

    def of(self, steps: range) -> Iterator[Batch]:
        # The first is drawn here, so that the processes inherit what drawing works out once.
        yield from map(self.__getitem__, steps[:1])
        processes = min(self.context.drawing_processes, len(steps[1:]))
        yield from DataLoader(
            self,
            batch_size=None,
            sampler=steps[1:],
            num_workers=processes,
            multiprocessing_context="fork" if processes else None,
        )


def fit(
    name: str,
    build: Callable[[], Network],
    draw: Callable[[np.random.Generator], Batch],
    batch_loss: Callable[[Network, Batch], Tensor],
    schedule: Schedule,
    context: TrainingContext,
) -> Network:
    """Build a network and train it, resuming from the checkpoint of this name if there is one.

    `draw` may run in another process, so it must leave the GPU alone.
    """
    schedule = replace(schedule, steps=context.steps or schedule.steps)
    torch.manual_seed(context.seed)
    network = place(build(), context.device)
    optimiser, checkpoint = _Optimiser(network, schedule), context.folder / f"{name}.pt"
    max_norm = 2.0 if schedule.optimiser == "muon" else 12.0
    done = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
        network.load_state_dict(saved["network"])
        for part, state in zip(optimiser.parts, saved["optimiser"], strict=True):
            part.load_state_dict(state)
        done = saved["step"]
    network.train()
    steps = range(done, schedule.steps)
    for step, batch in zip(steps, _Batches(draw, context).of(steps), strict=True):
        loss = batch_loss(network, batch)
        if not torch.isfinite(loss):
            raise FloatingPointError(f"the loss is {loss.item()} at step {step}")
        network.zero_grad()
        torch.autograd.backward(loss)
        norm = nn.utils.clip_grad_norm_(network.parameters(), max_norm)
        if not torch.isfinite(norm):  # or the checkpoint would be saved with it
            raise FloatingPointError(f"the gradient is {norm.item()} at step {step}")
        optimiser.step(schedule.rate(step))
        context.progress(name, step + 1, schedule.steps)
        if (step + 1) % CHECKPOINT_EVERY == 0 or step + 1 == schedule.steps:
            states = [part.state_dict() for part in optimiser.parts]
            partial = checkpoint.with_suffix(".partial")
            torch.save(
                {"network": network.state_dict(), "optimiser": states, "step": step + 1}, partial
            )
            partial.replace(checkpoint)
    return network.eval()
