"""Compiling the training step for GPUs that are not there. It gives counts and sizes, and no speed."""

import math
import time
from typing import Any

import jax
import numpy as np

from rnnlm_jax.benchmarking.hlo import COLLECTIVES, count_launches, received_bytes
from rnnlm_jax.benchmarking.targets import absent_devices
from rnnlm_jax.neural.network import Network
from rnnlm_jax.neural.sharding.memory import array_bytes
from rnnlm_jax.text.zipf import SENTENCE_TOKENS, random_corpus
from rnnlm_jax.training.config import RunConfig
from rnnlm_jax.training.device_corpus import MAX_TOKENS, CorpusArrays, take_runs
from rnnlm_jax.training.devices import flops_per_token, require_splittable
from rnnlm_jax.training.epochs import Epoch
from rnnlm_jax.training.step.batches import Piece
from rnnlm_jax.training.step.stepper import Call, Stepper


def compile_step(
    network: Network, config: RunConfig, tokens: int, target: str, devices: int
) -> tuple[Stepper, dict[str, Any]]:
    """The stepper and its figures for a text of `tokens`, among which `program` is the optimised HLO.

    Work that is done once for each piece of the text, or each epoch, is shared out among its steps.
    """
    require_splittable(config, devices)
    stepper = Stepper(network, config.train, config.optimizer, absent_devices(target, devices))
    steps = stepper.steps_per_call
    index = stepper.layer.index
    abstract = stepper.placement.abstract
    sample = random_corpus(network.vocabulary, steps * stepper.tokens, config.seed)
    piece = jax.tree.map(np.asarray, Epoch(sample, stepper.batcher, (config.seed, 0)).piece(0, steps))
    capacity = stepper.capacity(*_counts(stepper, piece))
    placed = Piece(*map(abstract, piece, stepper.piece_specs))
    call = Call(np.int32(0), np.int32(steps), np.zeros(steps, np.float32), np.zeros((2, steps), np.float32))

    began = time.monotonic()
    step = _compiled(stepper.program, *abstract((stepper.state_shapes, call, index)), placed, capacity)
    for_each_piece = [_compiled(stepper.count_program, placed, abstract(index))]
    host_bytes = array_bytes((call, piece)) / steps
    corpus_bytes = 0
    if tokens <= MAX_TOKENS:
        sizes = (tokens, len(network.vocabulary), *[math.ceil(tokens / SENTENCE_TOKENS)] * 2)
        corpus = CorpusArrays(*(jax.ShapeDtypeStruct((size,), np.int32) for size in sizes))
        firsts = piece.lengths
        backward = network.config.direction == "backward"
        for_each_piece.append(
            _compiled(take_runs, abstract(corpus), placed.lengths, len(piece.words), backward)
        )
        host_bytes += (firsts.nbytes - piece.words.nbytes) / steps
        host_bytes += array_bytes((corpus.starts, corpus.ends)) * stepper.tokens / tokens
        corpus_bytes = array_bytes(corpus)
    seconds = time.monotonic() - began
    memory = step.memory_analysis()
    program = step.as_text()

    launches = count_launches(program)
    piece_launches = sum(count_launches(other.as_text()).total() for other in for_each_piece)
    piece_bytes = sum(received_bytes(other.as_text(), devices) for other in for_each_piece)
    new_outputs = memory.output_size_in_bytes - memory.alias_size_in_bytes
    return stepper, {
        "target": target,
        "tokens_per_step": stepper.tokens,
        "launches_per_step": launches.total() + math.ceil(piece_launches / steps),
        "collectives_per_step": sum(launches[kind] for kind in COLLECTIVES),
        "received_bytes_per_step": received_bytes(program, devices) + round(piece_bytes / steps),
        "flops_per_step": round(flops_per_token(network) * stepper.tokens / devices),
        "host_bytes_per_step": round(host_bytes),
        "device_bytes": memory.argument_size_in_bytes + memory.temp_size_in_bytes + new_outputs,
        "corpus_bytes": corpus_bytes,
        "estimated_device_bytes": stepper.bytes_on_each_device(),
        "compile_seconds": seconds,
        "program": program,
    }


def _counts(stepper: Stepper, piece: Piece) -> tuple[np.ndarray, np.ndarray | None]:
    """What the stepper's `count_program` would give, with this host's CPU taking each device's turn."""
    shards = len(stepper.devices) // stepper.batcher.devices
    count = jax.jit(stepper.counts_on_one_device)
    parts = zip(np.hsplit(piece.words, shards), np.split(piece.lengths, shards), strict=True)
    class_counts, loads = zip(
        *(count(Piece(*part, *piece[2:]), stepper.layer.index) for part in parts), strict=True
    )
    return np.sum(class_counts, axis=0), np.max(loads, axis=0) if stepper.routing else None


def _compiled(program: Any, *arguments: Any) -> Any:
    # Autotuning would time kernels on the GPU.
    return program.lower(*arguments).compile({"xla_gpu_autotune_level": 0})
