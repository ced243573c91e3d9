"""The training loop that every network shares: a fixed schedule that can be paused and resumed.

There is no early stopping. Stopping on the fold that is then scored would bias the score.
"""

import logging
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, override

import lightning
import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from torch import Tensor
from torch.nn import functional

from dsm_platform.models.base_network import BaseNetwork
from dsm_platform.models.interface import Compute
from dsm_platform.models.schedule import Schedule
from dsm_platform.models.torch_setup import has_bfloat16

WARM_UP_FRACTION = 0.1
MIN_STEPS_PER_EPOCH = 4


@dataclass(frozen=True)
class TrainingTensors:
    """The n training rows as tensors."""

    inputs: Tensor
    targets: Tensor
    """(n, outputs): standardised values, or one-hot classes."""
    weights: Tensor
    log_priors: Tensor | None = None
    """For classes, the (outputs,) offsets that are added to the network's logits."""


def run_epochs(
    network: BaseNetwork,
    tensors: TrainingTensors,
    schedule: Schedule,
    epochs: range,
    seed: int,
    compute: Compute,
    optimizer_state: Mapping[str, Tensor],
) -> dict[str, Tensor]:
    """Train `network` in place for `epochs` of `schedule`, and return the new optimizer state."""
    if not epochs:
        return dict(optimizer_state)
    module = _TrainingModule(network, tensors, schedule, epochs, seed, optimizer_state)
    use_mixed_precision = compute.device == "cuda" and has_bfloat16("cuda")
    with _suppress_lightning_messages():
        trainer = lightning.Trainer(
            accelerator=compute.device,
            devices=1,
            precision="bf16-mixed" if use_mixed_precision else "32-true",
            max_epochs=len(epochs),
            barebones=True,
            # Lightning would otherwise treat a SLURM or MPI job as a distributed training run.
            plugins=[LightningEnvironment()],
        )
        trainer.fit(module, train_dataloaders=range(module.steps_per_epoch))
    network.cpu().eval()
    return {
        f"{index}.{name}": value.cpu()
        for index, state in trainer.optimizers[0].state_dict()["state"].items()
        for name, value in state.items()
    }


class _TrainingModule(lightning.LightningModule):
    """AdamW with a linear warm-up and cosine decay. The data loader yields only step indices."""

    def __init__(
        self,
        network: BaseNetwork,
        tensors: TrainingTensors,
        schedule: Schedule,
        epochs: range,
        seed: int,
        optimizer_state: Mapping[str, Tensor],
    ) -> None:
        super().__init__()
        self.network = network.train()
        self.tensors = tensors
        self.schedule = schedule
        self.epochs = epochs
        self.seed = seed
        self.initial_optimizer_state = optimizer_state
        row_count = len(tensors.inputs)
        step_count = max(MIN_STEPS_PER_EPOCH, row_count // schedule.batch_size)
        # Batches are of nearly equal size, with at least the two rows that batch norm requires.
        self.steps_per_epoch = min(step_count, row_count // 2)

    @override
    def configure_optimizers(self) -> torch.optim.Optimizer:
        parameters = list(self.network.parameters())
        groups: list[dict[str, Any]] = [
            {"params": [p for p in parameters if p.ndim > 1]},
            {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.adam = torch.optim.AdamW(groups, weight_decay=self.schedule.weight_decay, fused=True)
        state = self.adam.state_dict()
        for key, value in self.initial_optimizer_state.items():
            index, name = key.split(".")
            state["state"].setdefault(int(index), {})[name] = value.clone()
        self.adam.load_state_dict(state)
        return self.adam

    @override
    def on_fit_start(self) -> None:
        tensors = (tensor for tensor in vars(self.tensors).values() if tensor is not None)
        self.tensors = TrainingTensors(*(tensor.to(self.device) for tensor in tensors))

    @override
    def on_train_epoch_start(self) -> None:
        # Seeded by the epoch, so that a resumed fit equals an uninterrupted one.
        torch.manual_seed(self.seed + 1_000_003 * (1 + self.epochs[self.current_epoch]))
        order = torch.randperm(len(self.tensors.inputs))
        self.batches = order.to(self.device).tensor_split(self.steps_per_epoch)

    @override
    def training_step(self, step: int) -> Tensor:
        epoch = self.epochs[self.current_epoch]
        progress = (epoch + (step + 0.5) / self.steps_per_epoch) / self.schedule.epochs
        warm_up = min(1, progress / WARM_UP_FRACTION)
        rate_factor = warm_up * (1 + math.cos(math.pi * progress)) / 2
        for group in self.adam.param_groups:
            group["lr"] = self.schedule.learning_rate * rate_factor
        rows = self.batches[step]
        loss_function = partial(self._compute_losses, targets=self.tensors.targets[rows])
        losses = self.network.compute_losses(self.tensors.inputs[rows], loss_function)
        return (losses * self.tensors.weights[rows]).mean()

    def _compute_losses(self, predicted: Tensor, targets: Tensor) -> Tensor:
        if self.tensors.log_priors is not None:
            predicted = predicted + self.tensors.log_priors
            if self.schedule.loss == "cross_entropy":
                return functional.cross_entropy(predicted, targets, reduction="none")
            predicted = predicted.softmax(dim=1)
        loss = functional.mse_loss if self.schedule.loss == "mse" else functional.huber_loss
        return loss(predicted, targets, reduction="none").mean(dim=1)


@contextmanager
def _suppress_lightning_messages() -> Iterator[None]:
    """Suppress the logs and warnings that Lightning emits on every fit for interactive users."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"lightning\.")
        yield
