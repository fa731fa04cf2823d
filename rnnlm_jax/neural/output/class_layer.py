"""P(class | hidden state) for the class of each target word."""

import jax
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
    if not matmul.kernel:
        return -target_class_log_probs(body, states, classes, extra, matmul).sum()
    return _kernel_loss(_logits(body, states, extra, matmul), body.class_bias, classes)


def _logits(body: Body, states: Array, extra: Array | None, matmul: Matmul) -> Array:
    logits = matmul(states, body.class_kernel)
    return logits if extra is None else logits + extra


def _loss_and_gradients(logits: Array, bias: Array, classes: Array) -> tuple[Array, tuple[Array, Array]]:
    result = calls.softmax(logits, bias, classes)
    return -result.log_probs.sum(), (result.grad_logits, result.grad_bias)


@jax.custom_vjp
def _kernel_loss(logits: Array, bias: Array, classes: Array) -> Array:
    return _loss_and_gradients(logits, bias, classes)[0]


def _kernel_loss_backward(residuals: tuple[Array, Array], grad_loss: Array) -> tuple[Array, Array, None]:
    grad_logits, grad_bias = residuals
    return grad_loss * grad_logits, grad_loss * grad_bias, None


_kernel_loss.defvjp(_loss_and_gradients, _kernel_loss_backward)
