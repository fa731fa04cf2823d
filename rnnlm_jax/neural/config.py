"""Settings that define a network."""

from rnnlm_jax.core.errors import require
from rnnlm_jax.core.settings import Settings, setting
from rnnlm_jax.neural.cells.registry import check_cell_name

ATTENTION = "attention"
MAX_HIDDEN = 1_000_000
MAX_LAYERS = 16
MAX_ORDER = 20
MAX_MAXENT_SIZE = 2_000_000_000


class ModelConfig(Settings, prefix="model."):
    """A network's architecture: the `model.*` keys.

    Example:
        >>> rnnlm_jax.ModelConfig("lstm", hidden=512, layers=2).check()
        >>> rnnlm_jax.ModelConfig("lstm", layers=0).check()
        Traceback (most recent call last):
        rnnlm_jax.core.errors.UserError: model.layers=0 is not valid: it must be between 1 and 16.
    """

    name: str = setting(
        "elman",
        "The layer: `elman`, `feedforward`, `lstm`, `gru`, `mingru`, or the import path of your own cell. "
        "`attention` is an encoder and a decoder, for pairs of sentences.",
    )
    hidden: int = setting(200, "Units in a layer.", low=1, high=MAX_HIDDEN)
    classes: int | None = setting(
        None,
        "Word classes. 1 is a full softmax. By default, the square root of the vocabulary's size.",
        low=1,
    )
    class_mass: str = setting(
        "sqrt",
        "Classes hold equal shares of the counts' square roots, or of the counts.",
        choices=("sqrt", "count"),
    )
    state: str = setting(
        "reset",
        "Reset the state at each sentence, which rescoring needs, or carry it through the text.",
        choices=("reset", "carry"),
    )
    embedding: int | None = setting(
        None,
        "Units in a word's embedding; not for `elman`. By default those of a layer, or 32 for `feedforward`.",
        low=1,
        high=MAX_HIDDEN,
    )
    layers: int = setting(
        1, "Stacked layers of `lstm`, `gru`, `mingru` or an encoder.", low=1, high=MAX_LAYERS
    )
    order: int | None = setting(
        None, "The n-gram order of `feedforward`, by default 4.", low=2, high=MAX_ORDER
    )
    direction: str = setting("forward", "Which way it reads.", choices=("forward", "backward", "both"))
    class_file: str | None = setting(None, "A file of word classes.", is_input=True)
    learn_classes: bool | None = setting(
        None,
        "Learn the classes from the text, in place of cutting them from the counts. Automatic by default.",
    )
    maxent_size: int = setting(0, f"Hashed maximum-entropy weights: 0, or from 1,000 to {MAX_MAXENT_SIZE:,}.")
    maxent_order: int = setting(
        3, "The longest n-gram of the maximum-entropy features.", low=2, high=MAX_ORDER
    )
    tied: bool = setting(
        False, "Use the output layer's vectors as the input embeddings too. `attention` always does."
    )
    class_cost: float | None = setting(
        None,
        "In learning classes, the nats that each word of a token's class costs, which keeps common words in "
        "small classes. Automatic by default.",
        low=0,
        high=1,
    )
    cell: str | None = setting(
        None,
        "The layer of `attention`: `lstm` (the default), `gru`, `mingru`, or the import path of your own.",
    )
    channel: bool = setting(False, "Let `attention` predict the source from its translation.")

    @property
    def attends(self) -> bool:
        return self.name == ATTENTION

    @property
    def cell_name(self) -> str:
        return (self.cell or "lstm") if self.attends else self.name

    def check(self) -> None:
        super().check()
        check_cell_name(self.cell_name, "model.cell" if self.attends else "model.name")
        if self.attends:
            require(
                self.direction != "both",
                "model.direction",
                "both",
                "forward or backward with model=attention",
            )
            require(self.state == "reset", "model.state", self.state, "reset with model=attention")
            require(self.hidden % 2 == 0, "model.hidden", self.hidden, "even with model=attention")
        one_source = not self.learn_classes or self.class_file is None
        require(one_source, "model.class_file", self.class_file, "left out with model.learn_classes=true")
        by_sentence = self.direction == "forward" or self.state == "reset"
        require(by_sentence, "model.state", self.state, f"reset with model.direction={self.direction}")
        require(
            self.maxent_size == 0 or 1000 <= self.maxent_size <= MAX_MAXENT_SIZE,
            "model.maxent_size",
            self.maxent_size,
            f"0, or between 1,000 and {MAX_MAXENT_SIZE:,}: it counts weights, not millions",
        )
