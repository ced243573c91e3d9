"""What all network families share: target scaling, resuming, saving and Monte Carlo dropout."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any, Self, override

import numpy as np
import torch
from safetensors.torch import load, save
from scipy.special import softmax
from torch import Tensor

from dsm_platform.arrays import FloatArray
from dsm_platform.models.base_network import BaseNetwork
from dsm_platform.models.dropout import MonteCarloHead
from dsm_platform.models.encoding import Encoder
from dsm_platform.models.inputs import Block, Samples
from dsm_platform.models.interface import (
    BlockPredictor,
    Compute,
    Family,
    Model,
    Problem,
    Training,
    compute_weighted_moments,
)
from dsm_platform.models.probabilities import compute_log_priors
from dsm_platform.models.schedule import Schedule, make_default_schedule
from dsm_platform.models.torch_setup import use_deterministic_inference, use_single_thread

INFERENCE_BATCH_SIZE = 512
WEIGHTS_FILE = "weights.safetensors"
TRAINING_STATE_FILE = "training.safetensors"


@dataclass
class TrainedNetwork:
    """A network after some or all epochs of its schedule."""

    network: Any
    target_scale: FloatArray
    """(2, outputs): the mean and standard deviation that the targets were standardised with.

    For classes, the log priors that are added to the network's logits, and ones.
    """
    is_classification: bool
    epochs_done: int
    optimizer_state: Mapping[str, Tensor]
    """The state to resume from. It is empty once the schedule is complete."""

    @property
    def size(self) -> int:
        """The number of parameters."""
        return sum(parameter.numel() for parameter in self.network.parameters())

    def predict_batches(self, batches: Iterable[Tensor], compute: Compute) -> FloatArray:
        """Return the (n, outputs) predictions for all input `batches`."""
        network = self.network.to(compute.device).eval()
        with use_deterministic_inference():
            outputs = torch.cat([network(batch.to(compute.device)).cpu() for batch in batches])
        network.cpu()
        return self.transform_outputs(outputs.numpy())

    def transform_outputs(self, outputs: FloatArray) -> FloatArray:
        """Convert raw (..., outputs) network outputs to the targets' scale or to probabilities."""
        values = self.target_scale[0] + self.target_scale[1] * outputs
        return softmax(values, axis=-1) if self.is_classification else values

    def save(self) -> dict[str, bytes]:
        """Return the files of the weights and the training state."""
        training_state = {
            "target_scale": torch.from_numpy(self.target_scale),
            "of_classes": torch.tensor(self.is_classification),
            "epochs_done": torch.tensor(self.epochs_done),
            **self.optimizer_state,
        }
        return {
            WEIGHTS_FILE: save(self.network.state_dict()),
            TRAINING_STATE_FILE: save(training_state),
        }


def load_network(
    files: Mapping[str, bytes], build_network: Callable[[int], BaseNetwork]
) -> TrainedNetwork:
    """Load `files` into the network that `build_network` returns for their output count."""
    state = load(files[TRAINING_STATE_FILE])
    target_scale = state.pop("target_scale").numpy()
    is_classification = bool(state.pop("of_classes"))
    epochs_done = int(state.pop("epochs_done"))
    network = build_network(target_scale.shape[1])
    network.load_state_dict(load(files[WEIGHTS_FILE]))
    return TrainedNetwork(network.eval(), target_scale, is_classification, epochs_done, state)


def train_network(
    build_network: Callable[[int], tuple[BaseNetwork, Tensor]],
    targets: FloatArray,
    weights: FloatArray,
    is_classification: bool,
    schedule: Schedule,
    seed: int,
    compute: Compute,
    budget: float,
    start: TrainedNetwork | None,
) -> TrainedNetwork:
    """Train on (n, outputs) `targets` up to the fraction `budget` of `schedule`, from `start`.

    `build_network` takes the output count, and returns an untrained network and its n inputs.
    """
    # Lightning takes seconds to import, and mapping does not need it.
    from dsm_platform.models.training import TrainingTensors, run_epochs

    if is_classification:
        log_priors = compute_log_priors(targets, weights)
        target_scale = np.stack([log_priors, np.ones(len(log_priors))])
    elif schedule.loss == "cross_entropy":
        raise ValueError("loss=cross_entropy requires a class target; use mse or huber")
    else:
        target_scale = compute_weighted_moments(targets, weights)
        targets = (targets - target_scale[0]) / target_scale[1]
    epochs = range(start.epochs_done if start else 0, ceil(budget * schedule.epochs))
    with use_single_thread():
        torch.manual_seed(seed)
        network, inputs = build_network(target_scale.shape[1])
        if start:
            network.load_state_dict(start.network.state_dict())
        tensors = TrainingTensors(
            inputs,
            torch.from_numpy(targets).float(),
            torch.from_numpy(weights / weights.mean()).float(),
            torch.from_numpy(target_scale[0]).float() if is_classification else None,
        )
        initial_state = start.optimizer_state if start else {}
        state = run_epochs(network, tensors, schedule, epochs, seed, compute, initial_state)
    resume_state = state if epochs.stop < schedule.epochs else {}
    return TrainedNetwork(
        network.eval(), target_scale, is_classification, epochs.stop, resume_state
    )


@dataclass
class NetworkModel(TrainedNetwork, Model):
    """A trained network with its encoder, as a `Model`."""

    encoder: Encoder

    @property
    @override
    def halo_px(self) -> int:
        return self.network.halo_px

    @override
    def predict(self, samples: Samples, compute: Compute) -> FloatArray:
        batches = (
            self.network.make_inputs(samples[start : start + INFERENCE_BATCH_SIZE], self.encoder)
            for start in range(0, len(samples), INFERENCE_BATCH_SIZE)
        )
        return self.predict_batches(batches, compute)

    @override
    def dropout_passes(self, passes: int) -> Self:
        network = copy.deepcopy(self.network)
        network.head = MonteCarloHead(network.head, passes)
        network.output_count = passes
        return replace(self, network=network)


class NetworkFamily[P: Schedule](Family[P, NetworkModel]):
    """The base class of families that train one `BaseNetwork`."""

    tasks = frozenset({"regression", "classes"})

    @abstractmethod
    def build(self, encoder: Encoder, output_count: int, params: P) -> BaseNetwork:
        """Return an untrained network for the channels of `encoder`."""

    def select_channels(self, encoder: Encoder) -> Encoder:
        """Return `encoder` restricted to the channels that the network reads."""
        return encoder

    @override
    def first_trial(self, problem: Problem) -> dict[str, Any]:
        return make_default_schedule(problem)

    @override
    def has_dropout(self, params: P) -> bool:
        return params.dropout > 0

    @override
    def fit(
        self,
        training: Training,
        params: P,
        seed: int,
        compute: Compute,
        budget: float = 1.0,
        start: NetworkModel | None = None,
    ) -> NetworkModel:
        encoder = self.select_channels(training.encoder)

        def build_with_inputs(output_count: int) -> tuple[BaseNetwork, Tensor]:
            network = self.build(encoder, output_count, params)
            network.fit_buffers(training.samples)
            return network, network.make_inputs(training.samples, encoder)

        trained = train_network(
            build_with_inputs,
            training.targets,
            training.weights,
            is_classification=training.task == "classes",
            schedule=params,
            seed=seed,
            compute=compute,
            budget=budget,
            start=start,
        )
        return NetworkModel(**vars(trained), encoder=encoder)

    @override
    def load(self, files: Mapping[str, bytes], params: P, encoder: Encoder) -> NetworkModel:
        trained = load_network(files, lambda count: self.build(encoder, count, params))
        return NetworkModel(**vars(trained), encoder=encoder)

    @override
    def block_predictor(self, models: Sequence[NetworkModel], compute: Compute) -> BlockPredictor:
        """Return a row-wise predictor. The network's `make_inputs` must accept a block."""

        def predict_block(block: Block) -> FloatArray:
            inputs = models[0].network.make_inputs(block, models[0].encoder)
            batches = inputs.split(INFERENCE_BATCH_SIZE)
            return np.stack([model.predict_batches(batches, compute) for model in models])

        return predict_block
