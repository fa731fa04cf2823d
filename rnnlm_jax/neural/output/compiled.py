"""The word layer on a CPU: a compiled kernel visits each class that has a target, at its true size."""

from jax import Array

from rnnlm_jax.neural.kernels import calls
from rnnlm_jax.neural.output.word_layer import ExtraLogits, OutputTable, Targets, WordLayer, WordLoss


class CompiledWordLayer(WordLayer):
    """This layer runs in float32, whatever the compute dtype: casts would cost more than they save."""

    def log_probs(
        self, table: OutputTable, states: Array, targets: Targets, extra: ExtraLogits | None
    ) -> Array:
        return calls.word_log_probs(*table, states, targets, extra)

    def gradients(
        self, table: OutputTable, states: Array, targets: Targets, extra: ExtraLogits | None
    ) -> tuple[WordLoss, OutputTable]:
        result = calls.word_gradients(*table, states, targets, extra)
        loss = WordLoss(result.loss, result.grad_states, result.grad_extra)
        return loss, OutputTable(result.grad_table, result.grad_bias)

    def working_floats(self, tokens: int, hidden: int) -> int:
        return 2 * tokens * hidden
