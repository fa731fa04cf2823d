"""The compiled program that takes steps on all devices."""

import math
import time
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rnnlm_jax.neural.memory import array_bytes
from rnnlm_jax.neural.network import Network, Weights
from rnnlm_jax.neural.panels import lay_out_panels
from rnnlm_jax.neural.placement import SPLIT, WHOLE, Placement
from rnnlm_jax.neural.word_layer import WordLayer, uses_batched_products
from rnnlm_jax.training.batches import Batch, Batcher
from rnnlm_jax.training.config import OptimizerConfig, TrainConfig
from rnnlm_jax.training.gradients import Objective
from rnnlm_jax.training.updates import TrainState, Updater


class Call(NamedTuple):
    """Where a call stands."""

    index: Any  # of the next step
    steps: Any
    rate_scale: Any
    losses: Any  # [steps in the batch]: summed, in nats


class Stepper:
    """Updates a network on `devices`, under settings that `fit_to_corpus` has completed."""

    def __init__(
        self, network: Network, train: TrainConfig, optimizer: OptimizerConfig, devices: Sequence[Any]
    ) -> None:
        assert train.streams is not None and train.dropout is not None and train.input_dropout is not None
        self.network, self.row_wise, self.fast = network, optimizer.row_wise, train.fast
        self.devices = devices
        self.shape = (train.window, train.streams)
        self.tokens = train.window * train.streams
        self.compile_seconds = 0.0
        layout = lay_out_panels(network.classes, network.vocabulary.counts, self.tokens, len(devices))
        self.placement = Placement(devices, layout.split, train.streams)
        batched = uses_batched_products(devices[0], train.word_layer)
        self.layer = WordLayer(layout, batched, jnp.bfloat16 if train.precision == "bfloat16" else None)
        # Each call keeps a CPU's devices idle for some milliseconds. Batched products do not wait, and
        # one unusual step lengthens the lists of its whole call.
        self.steps_per_call = 16 if batched or self.tokens > 4096 else 64
        self.batcher = Batcher(network, self.layer, self.shape)
        self.objective = Objective(
            network, self.layer, train.streams, train.bptt, train.dropout, train.input_dropout
        )
        self._updater = Updater(self.objective, optimizer, self.tokens, train.fast)
        weights = network.weight_shapes
        momentum = jax.eval_shape(partial(self._updater.initial_momentum, streams=train.streams), weights)
        self.state_shapes = TrainState(weights, momentum)
        self._specs = specs = self.placement.specs(self.state_shapes)
        # A loop of unknown length would make an accelerator ask the host after each step whether to go on.
        self.program = self.placement.jit(
            self._one_step if self.layer.batched else self._all_steps,
            (specs, WHOLE, SPLIT),
            (specs, WHOLE),
            donate_argnums=0,
        )
        self._compiled: dict[Any, jax.stages.Compiled] = {}

    def start(self, weights: Weights) -> TrainState:
        """The state before the first step, from weights on the host."""
        weights = self.placement.put(weights)
        own_streams = math.ceil(self.shape[1] / self.placement.split.devices)
        initial = partial(self._updater.initial_momentum, streams=own_streams)
        momentum = self.placement.jit(initial, (self._specs.weights,), self._specs.momentum)(weights)
        return TrainState(weights, momentum)

    def with_streams(self, state: TrainState, streams: np.ndarray) -> TrainState:
        """With these states [streams, state] for the next step to go on from."""
        own = np.pad(streams, ((0, -len(streams) % self.placement.split.devices), (0, 0)))
        return state._replace(momentum=state.momentum._replace(streams=self.placement.put_parts(own)))

    def run(
        self, state: TrainState, batches: Batch, steps: int, rate_scale: float
    ) -> tuple[TrainState, Array]:
        """Start the first `steps` of `batches`, which `placement.put_parts` has sent ahead.

        Returns the new state, which takes the old one's memory, and each step's summed loss.
        """
        losses = np.zeros(batches.targets.shape[1], np.float32)
        call = self.placement.put_whole(Call(np.int32(0), np.int32(steps), np.float32(rate_scale), losses))
        shapes = tuple(leaf.shape for leaf in jax.tree.leaves(batches))
        if shapes not in self._compiled:
            began = time.monotonic()
            self._compiled[shapes] = self.program.lower(state, call, batches).compile()
            self.compile_seconds += time.monotonic() - began
        for _ in range(steps if self.layer.batched else 1):
            state, call = self._compiled[shapes](state, call, batches)
        return state, call.losses

    def bytes_on_each_device(self) -> int:
        """An estimate of training's peak."""
        state = self.placement.shapes_on_each(self.state_shapes)
        words, hidden = state.weights.output_rows.shape
        layout = self.layer.layout
        devices = layout.split.devices
        gradient = array_bytes(state.weights.body if self.row_wise and self.fast else state.weights)
        tiles = [max(g.usual_tiles.sum() / devices, 1) if self.layer.batched else 1 for g in layout.groups]
        sizes = [n * g.width * (hidden + g.height) for n, g in zip(tiles, layout.groups, strict=True)]
        # Each matrix's factors and products are kept for the backward pass, and have gradients.
        matrices = [leaf.shape for leaf in jax.tree.leaves(state.weights.body) if leaf.ndim > 1]
        own_token = 3 * self.network.sides * sum(map(sum, matrices)) + (0 if self.fast else 6 * words)
        floats = 4 * max(sizes, default=0) + self.tokens * (4 * hidden + own_token / devices)
        return array_bytes(state) + 2 * gradient + 4 * int(floats)

    def _one_step(self, state: TrainState, call: Call, batches: Batch) -> tuple[TrainState, Call]:
        batch = jax.tree.map(lambda array: array[0, call.index], batches)
        state, loss = self._updater.step(state, batch, call.rate_scale)
        return state, call._replace(index=call.index + 1, losses=call.losses.at[call.index].set(loss))

    def _all_steps(self, state: TrainState, call: Call, batches: Batch) -> tuple[TrainState, Call]:
        def go_on(carry: tuple[TrainState, Call]) -> Array:
            return (carry[1].index < call.steps) & jnp.isfinite(carry[1].losses).all()

        return lax.while_loop(go_on, lambda carry: self._one_step(*carry, batches), (state, call))
