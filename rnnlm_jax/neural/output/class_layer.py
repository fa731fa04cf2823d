"""P(class | hidden state) for the class of each target word."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from rnnlm_jax.neural.kernels import calls
from rnnlm_jax.neural.matmul import Matmul
from rnnlm_jax.neural.network import Body, class_log_probs, pick


def target_class_log_probs(
    body: Body, states: Array, classes: Array, extra: Array | None, matmul: Matmul
) -> Array:
    """ln P(class | state), [tokens]; 0 for a class of -1. `extra` [tokens, classes] adds to the logits."""
    if not matmul.kernel:
        return pick(class_log_probs(body, states, extra, matmul), classes)
    return calls.softmax(_logits(body, states, extra, matmul), body.class_bias, classes).log_probs


def class_loss(body: Body, states: Array, classes: Array, extra: Array | None, matmul: Matmul) -> Array:
    """Minus the sum of `target_class_log_probs`, in a form that can be differentiated."""
    return _loss(matmul, _logits(body, states, extra, matmul), body.class_bias, classes)


def _logits(body: Body, states: Array, extra: Array | None, matmul: Matmul) -> Array:
    logits = matmul(states, body.class_kernel)
    return logits if extra is None else logits + extra


def _loss_and_gradients(
    matmul: Matmul, logits: Array, bias: Array, classes: Array
) -> tuple[Array, tuple[Array, Array]]:
    """The gradients come from the same pass over the logits as the loss."""
    if matmul.kernel:
        result = calls.softmax(logits, bias, classes)
        return -result.log_probs.sum(), (result.grad_logits, result.grad_bias)
    logits += bias[None]
    log_normalizers = jax.nn.logsumexp(logits, axis=1)
    is_target = jnp.arange(len(bias), dtype=classes.dtype)[None] == classes[:, None]
    probs = jnp.where(classes[:, None] < 0, 0.0, jnp.exp(logits - log_normalizers[:, None]))
    grad_logits = probs - is_target.astype(probs.dtype)
    losses = jnp.where(classes < 0, 0.0, log_normalizers - pick(logits, classes))
    return losses.sum(), (grad_logits, grad_logits.sum(axis=0))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _loss(matmul: Matmul, logits: Array, bias: Array, classes: Array) -> Array:
    return _loss_and_gradients(matmul, logits, bias, classes)[0]


def _loss_backward(_: Matmul, residuals: tuple[Array, Array], grad_loss: Array) -> tuple[Array, Array, None]:
    grad_logits, grad_bias = residuals
    return grad_loss * grad_logits, grad_loss * grad_bias, None


_loss.defvjp(_loss_and_gradients, _loss_backward)
