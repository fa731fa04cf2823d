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
from jax.sharding import PartitionSpec
from numpy.typing import ArrayLike

from rnnlm_jax.neural.attention.layers import decoder_layers
from rnnlm_jax.neural.network import Network, Params
from rnnlm_jax.neural.output import tiled
from rnnlm_jax.neural.output.choice import capacity_for, make_word_layer, wants_kernels
from rnnlm_jax.neural.output.compiled import CompiledWordLayer
from rnnlm_jax.neural.output.word_layer import Capacity, WordIndex
from rnnlm_jax.neural.sharding.collectives import AXIS
from rnnlm_jax.neural.sharding.memory import array_bytes
from rnnlm_jax.neural.sharding.placement import REPLICATED, SHARDED, Placement
from rnnlm_jax.neural.sharding.row_split import split_rows
from rnnlm_jax.neural.sharding.shared_memory import new_meeting_address
from rnnlm_jax.training.config import OptimizerConfig, TrainConfig
from rnnlm_jax.training.step.batches import Batcher, PairBatcher, Piece
from rnnlm_jax.training.step.gradients import WindowLoss
from rnnlm_jax.training.step.regularizers import Regularizers
from rnnlm_jax.training.step.routing import MOST_REPLICATED_ROWS, Routing, choose_replicated
from rnnlm_jax.training.step.updates import TrainState, Updater

_CALL_TOKENS = 1 << 21
# Of [window, window] for each stream: attention's logits and weights, and their gradients.
_ATTENTION_ARRAYS = 4


class Call(NamedTuple):
    """The loop carry of one call to the devices, which takes several steps."""

    step: Any  # the index of the next step
    steps: Any  # how many to take
    rate_scales: Any  # [steps in the piece]
    metrics: Any  # [2, steps in the piece]: the summed loss in nats, and the norm of the mean gradient


class SentPiece(NamedTuple):
    piece: Piece
    class_counts: Array  # [steps, classes]: how many targets are in each class
    loads: Array | None  # as `Routing.loads` gives them, for the fullest step and pair of devices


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
        self._input_length = (2 * network.sides - 1) * train.window + (train.max_source_length or 0)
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
        self.uses_kernels = wants_kernels(platform, train.word_layer)
        counts, local_streams = network.vocabulary.counts, math.ceil(train.streams / len(devices))
        local_tokens = train.window * local_streams
        # Maximum-entropy features need XLA's collectives, and a step must not wait in two ways at once.
        needs_all_tokens = len(network.classes) == 1 or network.maxent is not None
        can_route = len(devices) > 1 and not needs_all_tokens
        # The kernels visit each class at its true size, so a masked softmax would only slow them.
        most_rows = MOST_REPLICATED_ROWS if can_route and not self.uses_kernels else 0
        replicated = choose_replicated(network.classes, counts, local_tokens, most_rows)
        self.layer = make_word_layer(network, split, self.tokens, platform, form, train.precision, replicated)
        self._in_place = isinstance(self.layer, CompiledWordLayer) and self.row_wise and not needs_all_tokens
        self._in_place &= not self.placement.mesh.is_multi_process
        self.routing = None
        if can_route and not self._in_place:
            inputs = self._input_length * local_streams
            self.routing = Routing.of(network.classes, counts, split, replicated, local_tokens, inputs)
        self._shards_pieces = can_route and not self.uses_kernels and train.streams % len(devices) == 0
        # A CPU that runs two programs with collectives at once can deadlock, be they two steps or a count.
        self._waits_for_programs = platform == "cpu" and len(devices) > 1 and not self.uses_kernels
        by_stream = (PartitionSpec(None, AXIS), SHARDED) if self._shards_pieces else (REPLICATED, REPLICATED)
        self.piece_specs = Piece(*by_stream, REPLICATED, REPLICATED)
        # Each call keeps the devices idle for a moment.
        self.steps_per_call = min(max(_CALL_TOKENS // self.tokens, 1), 64)
        shape = (*self.shape, 1 if self._shards_pieces else len(devices))
        self.batcher = (
            PairBatcher(network, *shape, train.max_source_length)
            if train.max_source_length
            else Batcher(network, *shape)
        )
        self.window_loss = WindowLoss(network, self.layer, Regularizers.of(train), train.bptt, self.routing)
        self._updater = Updater(self.window_loss, optimizer, self.tokens, train.fast, transformation)
        weights = network.weight_shapes
        carry = jax.eval_shape(partial(self._updater.initial_carry, streams=train.streams), weights)
        self.state_shapes = TrainState(weights, carry)
        self._specs = specs = self.placement.specs(self.state_shapes)
        self.count_program = self.placement.jit(self._count, (self.piece_specs, REPLICATED), REPLICATED)
        # A loop of unknown length would make an accelerator ask the host after each step whether to go on.
        self.program = self.placement.jit(
            self._all_steps if self.uses_kernels else self._one_step,
            (specs, REPLICATED, REPLICATED, self.piece_specs, REPLICATED),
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
        address = new_meeting_address(len(self.devices)) if self._in_place else None
        return self.placement.replicate(self.layer.index._replace(address=address))

    def start(self, weights: Params) -> TrainState:
        """The state before the first step, from weights on the host."""
        weights = self.placement.put(weights)
        local_streams = math.ceil(self.shape[1] / self.placement.split.devices)
        initial = partial(self._updater.initial_carry, streams=local_streams)
        carry = self.placement.jit(initial, (self._specs.weights,), self._specs.carry)(weights)
        return TrainState(weights, carry)

    def with_streams(self, state: TrainState, streams: np.ndarray) -> TrainState:
        """`state` with its hidden states replaced by `streams` [streams, state_size]."""
        padded = np.pad(streams, ((0, -len(streams) % self.placement.split.devices), (0, 0)))
        return state._replace(carry=state.carry._replace(streams=self.placement.shard(padded)))

    def send(self, piece: Piece) -> SentPiece:
        """Copy `piece` to the devices and count its targets by class, without blocking."""
        piece = Piece(*map(self.placement.put_as, self.piece_specs, piece))
        counts = self._call(self.count_program, piece, self.index, variant=len(piece.noise_seeds))
        if self._waits_for_programs:
            jax.block_until_ready(counts)
        return SentPiece(piece, *jax.copy_to_host_async(counts))

    def capacity(self, class_counts: ArrayLike, loads: ArrayLike | None) -> Capacity:
        capacity = capacity_for(self.network, self.layer, self.tokens, np.asarray(class_counts))
        return self.routing.with_room(capacity, np.asarray(loads)) if self.routing else capacity

    def run(
        self, state: TrainState, sent: SentPiece, steps: int, rate_scale: ArrayLike
    ) -> tuple[TrainState, Array]:
        """Start the first `steps` of the piece. `rate_scale` is for all those steps or for each.

        Returns the new state, which takes the old one's memory, and the steps' `Call.metrics`.
        """
        zeros = np.zeros((3, len(sent.class_counts)), np.float32)
        rate_scales, metrics = zeros[0], zeros[1:]
        rate_scales[:steps] = rate_scale
        call = self.placement.replicate(Call(np.int32(0), np.int32(steps), rate_scales, metrics))
        capacity = self.capacity(sent.class_counts, sent.loads)
        variant = (len(rate_scales), capacity)
        for _ in range(1 if self.uses_kernels else steps):
            state, call = self._call(
                self.program, state, call, self.index, sent.piece, capacity, variant=variant
            )
            if self._waits_for_programs:
                jax.block_until_ready((state, call))
        return state, call.metrics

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
        if self.network.config.attends:
            activations += _ATTENTION_ARRAYS * decoder_layers(self.network.config) * self.shape[0]
        per_local_token = activations * (3 if on_cpu else 1) + (0 if self.fast else 6 * words)
        local_tokens = self.tokens / len(self.devices)
        targets, inputs, replicated = self.tokens, self.shape[1] * self._input_length, 0.0
        if self.routing:
            targets, inputs = (room * len(self.devices) for room in self.routing.usual)
            inputs += round(self.shape[1] * self._input_length / len(self.devices))
            replicated = local_tokens * (hidden + 1.5 * len(self.routing.replicated.ids))
        # The second of these two phases reuses the first's memory.
        word_layer = self.layer.working_floats(targets, hidden) + 2.2 * targets * hidden + replicated
        embeddings = 2.2 * inputs * weights.embedding_rows.shape[1]
        floats = max(word_layer, embeddings) + local_tokens * per_local_token
        if not on_cpu and len(self.network.classes) > 1:
            floats *= 1.5  # Kernels that overlap cannot share buffers.
        return array_bytes(state) + self.averages * array_bytes(weights) + gradient + int(4 * floats)

    def counts_on_one_device(self, piece: Piece, index: WordIndex) -> tuple[Array, Array | None]:
        """The class counts and the loads of the streams in `piece`."""
        class_counts = self.batcher.class_counts(piece, index)
        if (routing := self.routing) is None:
            return class_counts, None

        def loads(step: Array) -> Array:
            batch = self.batcher.batch(piece, step, index, Capacity())
            by_device = (words.reshape(len(words), -1) for words in (batch.targets, batch.inputs))
            return jax.vmap(partial(routing.loads, index))(*by_device)

        return class_counts, jax.vmap(loads)(jnp.arange(len(class_counts), dtype=jnp.int32)).max(axis=(0, 1))

    def _count(self, piece: Piece, index: WordIndex) -> tuple[Array, Array | None]:
        class_counts, loads = self.counts_on_one_device(piece, index)
        if self._shards_pieces:
            return lax.psum(class_counts, AXIS), lax.pmax(loads, AXIS)
        return class_counts, loads

    def _one_step(
        self, state: TrainState, call: Call, index: WordIndex, piece: Piece, capacity: Capacity
    ) -> tuple[TrainState, Call]:
        batch = self.batcher.batch(piece, call.step, index, capacity)
        state, metrics = self._updater.step(state, index, batch, call.rate_scales[call.step])
        return state, call._replace(
            step=call.step + 1, metrics=call.metrics.at[:, call.step].set(metrics.astype(call.metrics.dtype))
        )

    def _all_steps(self, state: TrainState, call: Call, *args: Any) -> tuple[TrainState, Call]:
        def should_continue(carry: tuple[TrainState, Call]) -> Array:
            _, current = carry
            return (current.step < call.steps) & jnp.isfinite(current.metrics[0]).all()

        return lax.while_loop(should_continue, lambda carry: self._one_step(*carry, *args), (state, call))
