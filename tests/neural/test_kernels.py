"""The compiled CPU kernels, against NumPy in float64."""

import logging
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from filelock import FileLock
from jax import lax
from jax.sharding import PartitionSpec
from scipy.special import log_softmax

from rnnlm_jax import ModelConfig
from rnnlm_jax.neural.cells.base import make_cell
from rnnlm_jax.neural.kernels import attention_calls, calls, loading
from rnnlm_jax.neural.kernels.calls import RowStep
from rnnlm_jax.neural.matmul import Matmul

ADAGRAD, SGD = RowStep(True, 0.3, 0.01, 0.1), RowStep(False, 0.05, 0.02, 0.1)


class Targets(NamedTuple):
    rows: np.ndarray
    classes: np.ndarray
    bounds: np.ndarray


class Extra(NamedTuple):
    values: np.ndarray
    starts: np.ndarray


class Words(NamedTuple):
    table: np.ndarray
    bias: np.ndarray
    states: np.ndarray
    targets: Targets
    extra: Extra | None


@pytest.fixture(scope="module")
def kernels():
    assert loading.available()


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def assert_close(actual, expected):
    scale = np.abs(np.nan_to_num(expected)).max(initial=1.0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5 * scale)


def random_words(seed, hidden, sizes, tokens, with_extra=False, padding=0.1):
    rng = np.random.default_rng(seed)
    sizes, bounds = np.array(sizes), np.cumsum([0, *sizes], dtype=np.int32)
    classes = rng.integers(len(sizes), size=tokens, dtype=np.int32)
    rows = bounds[classes] + rng.integers(np.maximum(sizes[classes], 1), dtype=np.int32)
    classes[rng.random(tokens) < padding] = -1
    # The tokens' windows overlap, and may reach either end.
    values = normal(rng, sizes.max() + 9)
    starts = rng.integers(len(values) - sizes[classes] + 1, dtype=np.int32)
    table, states = normal(rng, bounds[-1], hidden) * 2 / hidden**0.5, normal(rng, tokens, hidden)
    extra = Extra(values, starts) if with_extra else None
    return Words(table, normal(rng, bounds[-1]), states, Targets(rows, classes, bounds), extra)


def reference_words(words):
    """Log probabilities, the four gradients, and which rows are used."""
    table, bias, states = (array.astype(np.float64) for array in words[:3])
    targets, extra = words.targets, words.extra
    log_probs, used = np.zeros(len(states)), np.zeros(len(table), bool)
    grad_states, grad_table, grad_bias = (np.zeros_like(array) for array in (states, table, bias))
    grad_extra = extra and np.zeros(len(extra.values))
    for token, (row, word_class) in enumerate(zip(targets.rows, targets.classes, strict=True)):
        start, end = targets.bounds[word_class], targets.bounds[word_class + 1]
        if word_class < 0 or end - start < 2:
            continue
        window = extra and slice(extra.starts[token], extra.starts[token] + end - start)
        logits = table[start:end] @ states[token] + bias[start:end] + (extra.values[window] if extra else 0)
        logits -= np.logaddexp.reduce(logits)
        log_probs[token] = logits[row - start]
        grad_logits = np.exp(logits) - (np.arange(start, end) == row)
        grad_states[token] = grad_logits @ table[start:end]
        grad_table[start:end] += np.outer(grad_logits, states[token])
        grad_bias[start:end] += grad_logits
        used[start:end] = True
        if extra:
            grad_extra[window] += grad_logits
    return log_probs, (grad_states, grad_extra, grad_table, grad_bias), used


def reference_step(step, table, accumulators, gradient, used):
    sizes = np.full(len(table), step.rate)
    if step.adaptive:
        accumulators = accumulators + (gradient**2).mean(axis=1)
        sizes /= np.sqrt(accumulators + step.floor)
    return table * (1 - step.decay * used)[:, None] - sizes[:, None] * gradient, accumulators, sizes


def check_words(words, step):
    accumulators = np.linspace(0, 1, len(words.bias), dtype=np.float32)

    @jax.jit
    def run(words, accumulators):
        update = calls.update_words(*words[:2], accumulators, *words[2:], step)
        return calls.word_log_probs(*words), tuple(calls.word_gradients(*words)), tuple(update)

    log_probs, gradients, used = reference_words(words)
    grad_states, grad_extra, grad_table, grad_bias = gradients
    table, new_accumulators, sizes = reference_step(step, words.table, accumulators, grad_table, used)
    loss = -log_probs.sum()
    update = (loss, grad_states, grad_extra, table, words.bias - sizes * grad_bias, new_accumulators)
    jax.tree.map(assert_close, run(words, accumulators), (log_probs, (loss, *gradients), update))


@pytest.mark.usefixtures("kernels")
class TestValues:
    """What must hold in every build."""

    @pytest.mark.parametrize(("tokens", "size"), [(1, 1), (5, 17), (40, 401)])
    def test_a_softmax_over_each_row(self, tokens, size):
        rng = np.random.default_rng(size)
        logits, bias, targets = (
            30 * normal(rng, tokens, size),
            normal(rng, size),
            rng.integers(-1, size, tokens),
        )
        log_probs = log_softmax(logits.astype(np.float64) + bias, axis=1)
        is_target = np.arange(size) == targets[:, None]
        grad_logits = (np.exp(log_probs) - is_target) * (targets[:, None] >= 0)
        expected = ((log_probs * is_target).sum(axis=1), grad_logits, grad_logits.sum(axis=0))
        for found, wanted in zip(jax.jit(calls.softmax)(logits, bias, targets), expected, strict=True):
            assert_close(found, wanted)

    @pytest.mark.parametrize("hidden", [1, 2, 7, 8, 15, 16, 17, 33, 48, 63, 64, 65, 200, 401])
    def test_words_at_random_sizes(self, hidden):
        rng = np.random.default_rng(hidden)
        sizes = rng.permutation([0, 0, 1, 2, *rng.integers(3, 20, 6), *rng.integers(20, 250, 2)])
        words = random_words(hidden, hidden, sizes, rng.integers(10, 150), with_extra=hidden % 2)
        check_words(words, ADAGRAD if hidden % 3 else SGD)

    @pytest.mark.parametrize(
        ("sizes", "tokens", "padding"),
        [([5], 1, 0), ([3, 4], 9, 1), ([1, 0, 1], 6, 0), ([0], 3, 0), ([4], 0, 0), ([300, 500], 400, 0)],
        ids=["one token", "all padding", "one-word classes", "no rows", "no tokens", "large classes"],
    )
    def test_words_at_the_edges(self, sizes, tokens, padding):
        check_words(random_words(0, 19, sizes, tokens, True, padding), ADAGRAD)

    def test_a_class_whose_logits_do_not_fit_is_computed_again(self, monkeypatch):
        monkeypatch.setattr(calls, "_KEPT_LOGITS", 0)
        check_words(random_words(0, 21, [3, 701], 40, with_extra=True), ADAGRAD)

    def test_logits_far_apart(self):
        words = random_words(0, 8, [9, 40], 30)
        check_words(words._replace(bias=words.bias * 100 + np.float32(-200)), SGD)

    def test_a_score_does_not_depend_on_the_other_tokens(self):
        words = random_words(0, 45, [7, 230], 64, with_extra=True, padding=0)
        score = jax.jit(calls.word_log_probs)
        together = np.asarray(score(*words))
        for share in (0.03, 0.06, 0.1, 0.5):
            kept = np.random.default_rng(1).random(64) < share
            targets = words.targets._replace(classes=np.where(kept, words.targets.classes, -1))
            np.testing.assert_array_equal(score(*words._replace(targets=targets)), together * kept)

    @pytest.mark.parametrize("value", [np.nan, np.inf])
    @pytest.mark.parametrize("name", ["table", "bias", "states"])
    def test_a_weight_that_is_not_finite_reaches_the_loss(self, name, value):
        words = random_words(0, 5, [37], 6, padding=0)
        getattr(words, name).flat[-1] = value
        assert not np.isfinite(calls.word_gradients(*words).loss)

    @pytest.mark.parametrize("index", [-(2**31), -7, 2**31 - 1, 1000])
    @pytest.mark.parametrize("name", ["rows", "classes", "bounds", "starts"])
    def test_an_impossible_index_gives_nan_or_skips(self, name, index):
        words = random_words(0, 5, [6, 9], 8, with_extra=True, padding=0)
        getattr(words.extra if name == "starts" else words.targets, name)[1] = index
        update = calls.update_words(*words[:2], np.zeros(15, np.float32), *words[2:], ADAGRAD)
        assert np.isnan(update.loss) != (name == "classes" and index < 0)
        assert all(np.isfinite(array).all() for array in update[1:])

    @pytest.mark.parametrize(
        ("width", "table_rows", "tokens"), [(1, 3, 40), (16, 1, 1), (23, 500, 90), (401, 30, 64), (5, 4, 0)]
    )
    @pytest.mark.parametrize("step", [ADAGRAD, SGD], ids=["adagrad", "sgd"])
    def test_embeddings(self, width, table_rows, tokens, step):
        rng = np.random.default_rng(width)
        table, grads = normal(rng, table_rows, width), normal(rng, tokens, width)
        accumulators = rng.random(table_rows, np.float32)
        rows = rng.integers(-1, table_rows + 1, tokens, dtype=np.int32)
        one_hot = rows == np.arange(table_rows)[:, None]
        gradient = one_hot @ grads.astype(np.float64)
        assert_close(calls.look_up(table, rows), one_hot.T @ table)
        sums = calls.sum_embeddings(rows, grads, table_rows)
        assert_close(sums.squared_norms.sum(), (gradient**2).sum())
        expected = reference_step(step, table, accumulators, 0.7 * gradient, one_hot.any(axis=1))[:2]
        actual = calls.update_embeddings(table, accumulators, sums, 0.7, step)
        jax.tree.map(assert_close, actual, expected)

    @pytest.mark.parametrize("transpose_left", [False, True])
    @pytest.mark.parametrize("transpose_right", [False, True])
    @pytest.mark.parametrize("rounded", [False, True])
    def test_matmul(self, transpose_left, transpose_right, rounded):
        rng = np.random.default_rng(0)
        shapes = [(1, 1, 1), (3, 0, 2), (500, 851, 130), (64, 16, 64), *rng.integers(1, 140, (24, 3))]
        factors = [(normal(rng, rows, depth), normal(rng, depth, columns)) for rows, depth, columns in shapes]

        def multiply(left, right):
            left, right = left.T if transpose_left else left, right.T if transpose_right else right
            return calls.matmul(left, right, transpose_left, transpose_right, rounded)

        results = jax.jit(lambda factors: [multiply(*pair) for pair in factors])(factors)
        for result, (left, right) in zip(results, factors, strict=True):
            if rounded:
                left, right = (factor.astype(jnp.bfloat16).astype(np.float32) for factor in (left, right))
            assert_close(result, left.astype(np.float64) @ right)

    @pytest.mark.parametrize(("rows", "width"), [(1, 1), (70, 19), (230, 64)])
    def test_attention(self, rows, width):
        rng = np.random.default_rng(0)
        firsts = rng.integers(rows, size=8)
        lengths = rng.integers(rows - firsts + 1) + (np.arange(8) == 3) * rows
        firsts, lengths = (np.repeat(array, [1, 2, 7, 3, 100, 1, 13, 48]) for array in (firsts, lengths))
        places = np.arange(rows) - firsts[:, None]
        mask = (places >= 0) & (places < lengths[:, None]) & (firsts + lengths <= rows)[:, None]
        arrays = [normal(rng, count, width) / width**0.25 for count in (175, rows, rows, 175)]

        def dense(queries, keys, values):
            return jax.nn.softmax(queries @ keys.T, where=mask) @ values

        def with_gradients(function):
            contexts, backward = jax.vjp(function, *arrays[:3])
            return contexts, backward(arrays[3])

        found = with_gradients(lambda *three: attention_calls.attend(*three, firsts, lengths))
        jax.tree.map(assert_close, found, with_gradients(dense))

    @pytest.mark.parametrize("name", ["elman", "lstm", "gru"])
    @pytest.mark.parametrize(
        ("time", "streams", "hidden", "dtype"),
        [(1, 1, 1, None), (5, 140, 19, None), (4, 7, 137, None), (3, 9, 211, jnp.bfloat16)],
    )
    def test_a_fused_layer_equals_its_formula(self, name, time, streams, hidden, dtype):
        rng = np.random.default_rng(hidden)
        cell = make_cell(ModelConfig(name, hidden))
        inputs, grad_outputs = 3 * normal(rng, 2, time, streams, hidden)
        arguments = (normal(rng, streams, cell.state_size) / 2, rng.random((time, streams)) > 0.2)
        shapes = jax.eval_shape(cell.init, jax.random.key(0), inputs, *arguments)
        variables = jax.tree.map(lambda leaf: normal(rng, *leaf.shape) / hidden**0.5, shapes)

        def values_and_gradients(matmul):
            def apply(*primals):
                return cell.clone(matmul=matmul).apply(*primals, *arguments)

            outputs, backward, states = jax.vjp(apply, variables, inputs, has_aux=True)
            return outputs, states, backward(grad_outputs)

        run = jax.jit(values_and_gradients, static_argnums=0)
        assert "rnnlm_recurrence" in run.lower(Matmul(dtype, True)).as_text()
        for found, wanted in zip(
            *(jax.tree.leaves(run(Matmul(dtype, k))) for k in (True, False)), strict=True
        ):
            error = np.linalg.norm(found - wanted) / np.linalg.norm(wanted).clip(1e-3)
            # A sum in another order can round to the neighbouring bfloat16, which is 0.4% away.
            assert error < (4e-3 if dtype else 5e-5)


def test_devices_run_every_kernel_at_once_and_update_in_a_loop(kernels):
    shards = [random_words(seed, 40, [30, 1, 90], 200) for seed in range(jax.device_count())]

    def train(words):
        def step(_, weights):
            return calls.update_words(*weights, *words[2:], ADAGRAD)[3:]

        weights = lax.fori_loop(0, 20, step, (words.table, words.bias, jnp.zeros_like(words.bias)))
        rows, grads = words.targets.rows, calls.word_gradients(*words).grad_states
        sums = calls.sum_embeddings(rows, grads, len(words.table))
        embeddings = calls.update_embeddings(words.table, weights[2], sums, 0.5, ADAGRAD)
        return weights, embeddings, calls.word_log_probs(*words), calls.matmul(grads, grads, True)

    def concatenate(trees):
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), *trees)

    mesh, split = jax.sharding.Mesh(jax.devices(), ("devices",)), PartitionSpec("devices")
    together = jax.jit(jax.shard_map(train, mesh=mesh, in_specs=split, out_specs=split, check_vma=False))
    expected = concatenate(map(jax.jit(train), shards))
    jax.tree.map(np.testing.assert_array_equal, together(concatenate(shards)), expected)


def test_a_donated_table_is_not_copied(kernels):
    words = random_words(0, 64, [5000], 3)
    update = jax.jit(
        lambda table: calls.update_words(table, words.bias, words.bias, *words[2:], SGD), donate_argnums=0
    )
    memory = update.lower(words.table).compile().memory_analysis()
    assert memory.alias_size_in_bytes == words.table.nbytes > 4 * memory.temp_size_in_bytes


def test_shapes_that_disagree_are_refused():
    words = random_words(0, 4, [5], 3)
    with pytest.raises(ValueError, match=r"states must have shape \(3, 4\)"):
        calls.word_log_probs(*words._replace(states=words.states[:, :3]))
    with pytest.raises(ValueError, match="right must have shape"):
        calls.matmul(words.table, words.states)


SMALL_MATMUL = """
import sys, numpy
from rnnlm_jax.neural.kernels import attention_calls, calls, loading
assert loading.available()
{before}
print(calls.matmul(numpy.ones((1, 3)), numpy.ones((3, 1))), "numba" in sys.modules)
"""


def python(*arguments):
    root = str(Path(__file__).parents[2])
    environment = os.environ | {"PYTHONPATH": root}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    "processor",
    [
        {},
        pytest.param(
            {"NUMBA_CPU_NAME": "haswell"},
            marks=pytest.mark.skipif(platform.machine() != "x86_64", reason="runs AVX2 code"),
        ),
    ],
    ids=["this processor", "without AVX-512"],
)
def test_values_with_bounds_checks_after_rebuilding_a_damaged_cache_file(processor, monkeypatch):
    """In subprocesses, as a process loads one build, and an access out of bounds kills it."""
    for name, value in (processor | {"NUMBA_BOUNDSCHECK": "1"}).items():
        monkeypatch.setenv(name, value)
    path = loading.object_path()
    loading.write_object(path, b"machine code")
    (path / "kernels.o").write_bytes(b"machine cod")

    # conftest.py would choose another cache.
    tests = python("-m", "pytest", "-n0", "-q", "--noconftest", f"{__file__}::TestValues")
    assert tests.returncode == 0, tests.stdout + tests.stderr
    assert loading.read_object(path)

    too_little_scratch = python("-c", SMALL_MATMUL.format(before="calls.MAX_TILE_COLUMNS = 1"))
    assert -too_little_scratch.returncode in (signal.SIGILL, signal.SIGTRAP)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_call_frame_is_as_in_the_header_of_jaxlib(tmp_path):
    from rnnlm_jax.neural.kernels import call_frame

    claims = [
        f"XLA_FFI_API_MAJOR == {call_frame.API_MAJOR} && XLA_FFI_API_MINOR >= {call_frame.API_MINOR}",
        f"XLA_FFI_Extension_Metadata == {call_frame.METADATA_EXTENSION}",
        *(
            f"offsetof(XLA_FFI_{struct}, {member}) == {at}"
            for (struct, member), at in call_frame.OFFSETS.items()
        ),
    ]
    source = tmp_path / "layout.cc"
    source.write_text('#include "xla/ffi/api/c_api.h"\n' + "".join(f"static_assert({c});\n" for c in claims))
    subprocess.run(["cc", "-std=c++17", "-fsyntax-only", f"-I{jax.ffi.include_dir()}", source], check=True)


def test_a_warm_start_does_not_import_numba(kernels):
    assert python("-c", SMALL_MATMUL.format(before="")).stdout == "[[3.]] False\n"


def test_the_build_stops_when_its_parent_is_gone(tmp_path):
    # The lock would keep a build waiting for ever.
    with FileLock(tmp_path / "kernels.lock"), loading._start_build(tmp_path / "kernels.bin") as build:
        build.stdin.close()
        assert (build.wait(timeout=60), build.stdout.read()) == (1, "")


@pytest.mark.parametrize("cause", ["Cannot create the cache", "ImportError: no compiler"])
def test_a_failure_is_one_warning_that_names_the_cause(cause, tmp_path, monkeypatch, caplog):
    (tmp_path / "numba.py").write_text("raise ImportError('no compiler')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("RNNLM_CACHE", str(tmp_path / ("numba.py" if "cache" in cause else "cache")))
    loader = loading.Loader()
    with caplog.at_level(logging.WARNING):
        assert not loader.finish() and not loader.finish()
    (message,) = caplog.messages
    assert cause in message and "slower batched word layer" in message


@pytest.mark.skipif(platform.machine() != "x86_64", reason="compiles for x86-64")
def test_a_build_for_bfloat16_has_the_instruction(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CPU_NAME", "znver4")
    monkeypatch.setenv("NUMBA_CPU_FEATURES", "+avx512f,+avx512bf16,+sse4a")
    assert loading.has_fast_bfloat16()
    loading._finish_build(loading._start_build(tmp_path / "kernels.bin"))
    # EVEX, map 0F38, prefix F3, 512 bits, opcode 52: vdpbf16ps.
    found = re.findall(rb"(?s)\x62..[\x40-\x5f]\x52", loading.read_object(tmp_path / "kernels.bin"))
    assert sum(code[1] & 7 == 2 and code[2] & 3 == 2 for code in found) >= 24
