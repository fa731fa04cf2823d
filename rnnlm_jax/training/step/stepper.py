"""The compiled program that takes steps on all devices."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from numpy.typing import ArrayLike

from rnnlm_jax.neural.network import Network, Params
from rnnlm_jax.neural.output import tiled
from rnnlm_jax.neural.output.choice import capacity_for, make_word_layer, wants_kernels
from rnnlm_jax.neural.output.compiled import CompiledWordLayer
from rnnlm_jax.neural.output.word_layer import Capacity, WordIndex
from rnnlm_jax.neural.sharding.memory import array_bytes
from rnnlm_jax.neural.sharding.placement import REPLICATED, Placement
from rnnlm_jax.neural.sharding.row_split import split_rows
from rnnlm_jax.neural.sharding.shared_memory import new_meeting_address
from rnnlm_jax.training.config import OptimizerConfig, TrainConfig
from rnnlm_jax.training.step.batches import Batcher, Piece
from rnnlm_jax.training.step.gradients import WindowLoss
from rnnlm_jax.training.step.regularizers import Regularizers
from rnnlm_jax.training.step.updates import TrainState, Updater

_CALL_TOKENS = 1 << 21


class Call(NamedTuple):
    """The loop carry of one call to the devices, which takes several steps."""

    step: Any  # the index of the next step
    steps: Any  # how many to take
    rate_scales: Any  # [steps in the piece]
    losses: Any  # [steps in the piece]: summed, in nats


class SentPiece(NamedTuple):
    piece: Piece
    class_counts: Array  # [steps, classes]: how many targets are in each class


class Stepper:
    """Updates a network on `devices`, under settings that `fit_to_corpus` has completed."""

    def __init__(
        self,
        network: Network,
        train: TrainConfig,
        optimizer: OptimizerConfig,
        devices: Sequence[Any],
        transformation: Any = None,
    ) -> None:
        assert train.streams is not None and train.dropout is not None and train.input_dropout is not None
        self.network = network
        self.row_wise = optimizer.row_wise
        self.fast = train.fast
        self.averages = train.averaging > 0
        self.devices = devices
        self.shape = (train.window, train.streams)
        self.tokens = train.window * train.streams
        self.compile_seconds = 0.0
        split = split_rows(network.classes, network.vocabulary.counts, self.tokens, len(devices))
        if (
            train.fast
            and len(network.classes) > 1
            and not wants_kernels(devices[0].platform, train.word_layer)
        ):
            # Whole blocks of rows are updated in place.
            split = replace(split, multiple=tiled.TILE.rows)
        self.placement = Placement(devices, split, train.streams)
        platform = self.placement.platform
        # The oracle must not share the kernels that it checks.
        form = train.word_layer if train.fast else "batched"
        self.layer = make_word_layer(network, split, self.tokens, platform, form, train.precision)
        # Each call keeps the devices idle for a moment.
        self.steps_per_call = min(max(_CALL_TOKENS // self.tokens, 1), 64)
        self.uses_kernels = wants_kernels(platform, train.word_layer)
        self.batcher = Batcher(network, *self.shape, len(devices))
        self.window_loss = WindowLoss(network, self.layer, Regularizers.of(train), train.bptt)
        self._updater = Updater(self.window_loss, optimizer, self.tokens, train.fast, transformation)
        weights = network.weight_shapes
        carry = jax.eval_shape(partial(self._updater.initial_carry, streams=train.streams), weights)
        self.state_shapes = TrainState(weights, carry)
        self._specs = specs = self.placement.specs(self.state_shapes)
        self.count_program = self.placement.jit(self.batcher.class_counts, REPLICATED, REPLICATED)
        # A loop of unknown length would make an accelerator ask the host after each step whether to go on.
        self.program = self.placement.jit(
            self._all_steps if self.uses_kernels else self._one_step,
            (specs, REPLICATED, REPLICATED, REPLICATED, REPLICATED),
            (specs, REPLICATED),
            donate_argnums=0,
        )
        self._average_program = self.placement.jit(
            optax.incremental_update,
            (specs.weights, specs.weights, REPLICATED),
            specs.weights,
            donate_argnums=1,
        )
        self._compiled: dict[Any, jax.stages.Compiled] = {}

    @cached_property
    def index(self) -> WordIndex:
        # Maximum-entropy features need XLA's collectives, and a step must not wait in two ways at once.
        in_place = isinstance(self.layer, CompiledWordLayer) and not self.network.maxent
        in_place &= not self.placement.mesh.is_multi_process
        address = new_meeting_address(len(self.devices)) if in_place else None
        return self.placement.replicate(self.layer.index._replace(address=address))

    def start(self, weights: Params) -> TrainState:
        """The state before the first step, from weights on the host."""
        weights = self.placement.put(weights)
        local_streams = math.ceil(self.shape[1] / self.placement.split.devices)
        initial = partial(self._updater.initial_carry, streams=local_streams)
        carry = self.placement.jit(initial, (self._specs.weights,), self._specs.momentum)(weights)
        return TrainState(weights, carry)

    def with_streams(self, state: TrainState, streams: np.ndarray) -> TrainState:
        """`state` with its hidden states replaced by `streams` [streams, state_size]."""
        padded = np.pad(streams, ((0, -len(streams) % self.placement.split.devices), (0, 0)))
        return state._replace(momentum=state.momentum._replace(streams=self.placement.shard(padded)))

    def send(self, piece: Piece) -> SentPiece:
        """Copy `piece` to the devices and count its targets by class, without blocking."""
        piece = self.placement.replicate(piece)
        class_counts = self._call(self.count_program, piece, self.index, variant=len(piece.noise_seeds))
        class_counts.copy_to_host_async()
        return SentPiece(piece, class_counts)

    def capacity(self, class_counts: ArrayLike) -> Capacity:
        return capacity_for(self.network, self.layer, self.tokens, np.asarray(class_counts))

    def run(
        self, state: TrainState, sent: SentPiece, steps: int, rate_scale: ArrayLike
    ) -> tuple[TrainState, Array]:
        """Start the first `steps` of the piece. `rate_scale` is for all those steps or for each.

        Returns the new state, which takes the old one's memory, and each step's summed loss.
        """
        rate_scales, losses = np.zeros((2, len(sent.class_counts)), np.float32)
        rate_scales[:steps] = rate_scale
        call = self.placement.replicate(Call(np.int32(0), np.int32(steps), rate_scales, losses))
        capacity = self.capacity(sent.class_counts)
        variant = (len(losses), capacity)
        for _ in range(1 if self.uses_kernels else steps):
            state, call = self._call(
                self.program, state, call, self.index, sent.piece, capacity, variant=variant
            )
        return state, call.losses

    def averaged(self, average: Params | None, weights: Params, share: float) -> Params:
        """`average`, moved by that `share` of the way to `weights`. It takes the old one's memory."""
        if average is None:
            return jax.tree.map(jnp.copy, weights)
        share_on_devices = self.placement.replicate(np.float32(share))
        return self._call(self._average_program, weights, average, share_on_devices, variant=None)

    def _call(self, program: Any, *arguments: Any, variant: Any) -> Any:
        """Call `program`, compiling each `variant` once and adding that time to `compile_seconds`."""
        if (program, variant) not in self._compiled:
            began = time.monotonic()
            self._compiled[program, variant] = program.lower(*arguments).compile()
            self.compile_seconds += time.monotonic() - began
        return self._compiled[program, variant](*arguments)

    def bytes_on_each_device(self) -> int:
        """Training's estimated peak memory. The constants were fitted to XLA's figures for an H100."""
        state = self.placement.shapes_on_each(self.state_shapes)
        words, hidden = state.weights.output_rows.shape
        on_cpu = self.placement.platform == "cpu"
        sides = self.network.sides
        weights = state.weights
        gradient = 2 * array_bytes(weights.body)
        if not (self.row_wise and self.fast):
            gradient += array_bytes(weights) * 2 if on_cpu else array_bytes(weights) // 3
        # Each matrix's inputs and outputs are kept for the backward pass, and have gradients.
        matrices = [leaf.shape for leaf in jax.tree.leaves(weights.body.cell) if leaf.ndim > 1]
        activations = sides * sum(map(sum, matrices)) + 2 * len(self.network.classes)
        per_local_token = activations * (3 if on_cpu else 1) + (0 if self.fast else 6 * words)
        # Each device has all tokens in these two phases, of which the second reuses the first's memory.
        word_layer = self.layer.working_floats(self.tokens, hidden) + 2.2 * self.tokens * hidden
        embeddings = 2.2 * self.tokens * (2 * sides - 1) * weights.embedding_rows.shape[1]
        floats = max(word_layer, embeddings) + self.tokens * per_local_token / len(self.devices)
        if not on_cpu and len(self.network.classes) > 1:
            floats *= 1.5  # Kernels that overlap cannot share buffers.
        return array_bytes(state) + self.averages * array_bytes(weights) + gradient + int(4 * floats)

    def _one_step(
        self, state: TrainState, call: Call, index: WordIndex, piece: Piece, capacity: Capacity
    ) -> tuple[TrainState, Call]:
        batch = self.batcher.batch(piece, call.step, index, capacity)
        state, loss = self._updater.step(state, index, batch, call.rate_scales[call.step])
        return state, call._replace(step=call.step + 1, losses=call.losses.at[call.step].set(loss))

    def _all_steps(self, state: TrainState, call: Call, *args: Any) -> tuple[TrainState, Call]:
        def should_continue(carry: tuple[TrainState, Call]) -> Array:
            _, current = carry
            return (current.step < call.steps) & jnp.isfinite(current.losses).all()

        return lax.while_loop(should_continue, lambda carry: self._one_step(*carry, *args), (state, call))
