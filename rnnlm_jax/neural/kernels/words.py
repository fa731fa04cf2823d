"""The softmax over the words of each target's class: log probabilities, gradients and the table's update.

Classes are visited one at a time, at their true size. The forward pass reads a class's rows from memory, and
the backward pass finds them in the cache.

A device that has done its own classes takes some of another's. The rows and the results are in the `owner`'s
buffers, and the scratch memory is in the `call`'s. The result does not depend on who takes a class.
"""

import math

from rnnlm_jax.neural.kernels.call_frame import Call
from rnnlm_jax.neural.kernels.matmul import multiply, multiply_transposed
from rnnlm_jax.neural.kernels.peers import meet, next_task, part, peer
from rnnlm_jax.neural.kernels.rows import add, clear, copy, descend, prefetch_row, squared_norm, step_size
from rnnlm_jax.neural.kernels.signatures import TILE_ROWS, WORD_BLOCK, Mode
from rnnlm_jax.neural.kernels.softmax import exponentiate, largest, scale
from rnnlm_jax.neural.kernels.vectors import Span, compiled

# With so few tokens the backward pass is bound by loads and stores, and takes blocks that stay in L1.
_FEW_TOKENS = 6


@compiled
def _list_tokens_by_class(call: Call) -> None:
    """Link each class's tokens in order. A token with an impossible index is left out, and scores NaN."""
    classes = len(call.first_token)
    for word_class in range(classes):
        call.first_token[word_class] = -1
    for token in range(len(call.classes) - 1, -1, -1):
        word_class = call.classes[token]
        call.log_probs[token] = 0.0 if word_class < classes else math.nan
        call.next_token[token] = token  # marks a token that is in no list
        if not 0 <= word_class < classes:
            continue
        start, end = call.bounds[word_class], call.bounds[word_class + 1]
        if end - start < 2:
            continue
        valid = 0 <= start <= call.rows[token] < end <= len(call.bias)
        if call.has_extra:
            valid &= 0 <= call.extra_starts[token] <= len(call.extra_values) - (end - start)
        if valid:
            call.next_token[token] = call.first_token[word_class]
            call.first_token[word_class] = token
        else:
            call.log_probs[token] = math.nan


@compiled
def _compute_logits(
    call: Call, owner: Call, first_token: int, tokens: int, start: int, first_word: int, words: int
) -> None:
    """Fill call.logits [tokens, words] for some tokens and words of the class whose rows begin at `start`."""
    states = call.class_states + first_token * call.padded_width
    rows = owner.table + (start + first_word) * call.width
    multiply_transposed(call.logits, states, call.padded_width, rows, (tokens, words, call.width))
    for index in range(tokens):
        logits = call.logits + index * words
        add(logits, owner.bias + (start + first_word), words)
        if owner.has_extra:
            extra_start = owner.extra_starts[call.class_tokens[first_token + index]]
            add(logits, owner.extra_values + (extra_start + first_word), words)


@compiled
def _forward(call: Call, owner: Call, tokens: int, start: int, words: int) -> None:
    """Score a class's tokens, as many at a time as fit. The last ones' exponentials stay in call.logits."""
    at_once = max(1, len(call.logits) // words)
    for first in range(0, tokens, at_once):
        count = min(at_once, tokens - first)
        _compute_logits(call, owner, first, count, start, 0, words)
        for index in range(first, first + count):
            token, logits = call.class_tokens[index], call.logits + (index - first) * words
            max_logit = largest(logits, words)
            target_logit = logits[owner.rows[token] - start] - max_logit
            normalizer = exponentiate(logits, words, max_logit)
            call.max_logits[index], call.normalizers[index] = max_logit, normalizer
            owner.log_probs[token] = target_logit - math.log(normalizer)


@compiled
def _grad_logits(
    call: Call, owner: Call, block: Span, stride: int, tokens: int, start: int, first: int, words: int
) -> None:
    """Turn a block [tokens, words] of exponentials, from word `first` of a class, into the logits' gradient.

    That is also the gradient of the extra logits and, summed over tokens, of the bias.
    """
    clear(call.block_grad_bias, words)
    for index in range(tokens):
        token, gradient = call.class_tokens[index], block + index * stride
        scale(gradient, words, 1 / call.normalizers[index])
        target = owner.rows[token] - start - first
        if 0 <= target < words:
            gradient[target] -= 1
        add(call.block_grad_bias, gradient, words)
        if owner.has_extra:
            add(owner.grad_extra + (owner.extra_starts[token] + first), gradient, words)


@compiled
def _apply_block(call: Call, owner: Call, first_row: int, rows: int) -> None:
    """Update a block of rows by their gradients, or hand the gradients out."""
    gradients, width, padded = call.block_grad_rows, call.width, call.padded_width
    if call.mode != Mode.UPDATE.value:
        for index in range(rows):
            copy(owner.out_table + (first_row + index) * width, gradients + index * padded, width)
        copy(owner.out_bias + first_row, call.block_grad_bias, rows)
        return
    # In short loops of their own, the rows' sums, square roots and divisions overlap.
    for index in range(rows):
        call.block_steps[index] = squared_norm(gradients + index * padded, width) if call.adaptive else 0.0
    for index in range(rows):
        call.block_steps[index] = step_size(owner, first_row + index, call.block_steps[index])
    for index in range(rows):
        row, step = first_row + index, call.block_steps[index]
        descend(owner, row, gradients + index * padded, step, row - max(rows, 2 * TILE_ROWS))
        owner.out_bias[row] -= step * call.block_grad_bias[index]


@compiled
def _backward(call: Call, owner: Call, tokens: int, start: int, words: int) -> None:
    """Go through a class's rows in blocks, the last read first. A block is updated right after its use."""
    width, padded = call.width, call.padded_width
    block_size = TILE_ROWS if tokens <= _FEW_TOKENS else WORD_BLOCK
    last = (words - 1) // block_size * block_size
    for first in range(last, -1, -block_size):
        count = min(block_size, words - first)
        if tokens * words <= len(call.logits):
            block, stride = call.logits + first, words
        else:
            block, stride = call.logits, count
            _compute_logits(call, owner, 0, tokens, start, first, count)
            for index in range(tokens):
                exponentiate(block + index * stride, count, call.max_logits[index])
        _grad_logits(call, owner, block, stride, tokens, start, first, count)
        rows, strides = owner.table + (start + first) * width, (TILE_ROWS * stride, stride, 1)
        shape = (tokens, width, count)
        multiply(call.class_grad_states, padded, block, strides, rows, width, shape, first < last, False)
        strides, shape = (TILE_ROWS, 1, stride), (count, width, tokens)
        multiply(call.block_grad_rows, padded, block, strides, call.class_states, padded, shape, False, False)
        _apply_block(call, owner, start + first, count)
    local_tokens = len(call.classes) // call.devices
    for index in range(tokens):
        device, token = divmod(call.class_tokens[index], local_tokens)
        copy(peer(call, device).grad_states + token * width, call.class_grad_states + index * padded, width)


@compiled
def _state_of(call: Call, token: int) -> Span:
    device, local = divmod(token, len(call.classes) // call.devices)
    return peer(call, device).states + local * call.width


@compiled
def _visit_class(call: Call, owner: Call, word_class: int) -> None:
    tokens, token = 0, owner.first_token[word_class]
    while token >= 0:
        following = owner.next_token[token]
        prefetch_row(_state_of(call, max(following, token)), call.width)
        copy(call.class_states + tokens * call.padded_width, _state_of(call, token), call.width)
        call.class_tokens[tokens] = token
        tokens, token = tokens + 1, following
    if tokens:
        start = owner.bounds[word_class]
        words = owner.bounds[word_class + 1] - start
        _forward(call, owner, tokens, start, words)
        if call.mode != Mode.MEASURE.value:
            _backward(call, owner, tokens, start, words)


@compiled
def _clear_skipped_gradients(call: Call) -> None:
    local_tokens = len(call.classes) // call.devices
    for local in range(local_tokens):
        token, is_skipped = call.device * local_tokens + local, True
        for device in range(call.devices):
            is_skipped &= peer(call, device).next_token[token] == token
        if is_skipped:
            clear(call.grad_states + local * call.width, call.width)


def words_kernel(call: Call) -> None:
    _list_tokens_by_class(call)
    clear(call.grad_extra, len(call.grad_extra))
    if call.mode == Mode.DIFFERENTIATE.value:
        clear(call.out_table, len(call.out_table))
        clear(call.out_bias, len(call.out_bias))
    meet(call)
    if call.mode != Mode.MEASURE.value:
        _clear_skipped_gradients(call)
    for offset in range(call.devices):
        device = (call.device + offset) % call.devices
        word_class = next_task(call, device, -1)
        while word_class < len(call.first_token):
            _visit_class(call, peer(call, device), word_class)
            word_class = next_task(call, device, word_class)
    part(call)
