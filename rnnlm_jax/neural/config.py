"""Settings that define a network."""

from dataclasses import dataclass, field
from typing import Any

from rnnlm_jax.core.errors import require, require_range
from rnnlm_jax.neural.cells.registry import check_cell_name
from rnnlm_jax.text.sources import TAKES_LINES

MAX_HIDDEN = 1_000_000
MAX_LAYERS = 16
MAX_ORDER = 20
MAX_MAXENT_SIZE = 2_000_000_000


@dataclass
class ModelConfig:
    """A network's architecture: the `model.*` keys.

    Attributes:
        name: The layer: `elman`, `feedforward`, `lstm`, `gru`, `mingru`, or a name from `register_cell`.
        hidden: Units in a layer.
        classes: Word classes in the output layer. 1 is a full softmax; None is sqrt(vocabulary size).
        class_mass: Classes hold equal shares of the counts' square roots (`sqrt`) or of the counts (`count`).
        state: `reset` the hidden state at each sentence, or `carry` it through the text.
        embedding: The size of a word's embedding; not for `elman`. None is `hidden`, or 32 for `feedforward`.
        layers: Stacked layers of `lstm`, `gru` or `mingru`.
        order: The n-gram order of `feedforward`. None is 4.
        direction: `forward`, `backward` or `both`. The last two need `state="reset"`.
        class_file: A file of word classes, in place of those made from counts.
        learn_classes: Learn the classes from the text, in place of making them from counts. None does so
            for a text of 300,000 tokens or more.
        maxent_size: Hashed maximum-entropy weights: 0, or at least 1,000.
        maxent_order: The longest n-gram of the maximum-entropy features.
        tied: Use the output layer's vectors as the input embeddings too.
        class_cost: In learning classes, the nats that each word of a token's class costs. None is 0.003 for a
            text of 10 million tokens or more, and else 0.

    Example:
        >>> rnnlm_jax.ModelConfig("lstm", hidden=512, layers=2).check()
        >>> rnnlm_jax.ModelConfig("lstm", layers=0).check()
        Traceback (most recent call last):
        rnnlm_jax.core.errors.UserError: model.layers=0 is not valid: it must be between 1 and 16.
    """

    name: str = "elman"
    hidden: int = 200
    classes: int | None = None
    class_mass: str = "sqrt"
    state: str = "reset"
    embedding: int | None = None
    layers: int = 1
    order: int | None = None
    direction: str = "forward"
    class_file: str | None = field(default=None, metadata=TAKES_LINES)
    learn_classes: bool | None = None
    maxent_size: int = 0
    maxent_order: int = 3
    tied: bool = False
    class_cost: float | None = None

    def check(self) -> None:
        check_cell_name(self.name)
        require_range("model.hidden", self.hidden, 1, MAX_HIDDEN)
        require_range("model.embedding", self.embedding, 1, MAX_HIDDEN)
        require_range("model.layers", self.layers, 1, MAX_LAYERS)
        require_range("model.order", self.order, 2, MAX_ORDER)
        require_range("model.classes", self.classes, 1)
        require_range("model.class_cost", self.class_cost, 0, 1)
        require(self.class_mass in ("sqrt", "count"), "model.class_mass", self.class_mass, "sqrt or count")
        one_source = not self.learn_classes or self.class_file is None
        require(one_source, "model.class_file", self.class_file, "left out with model.learn_classes=true")
        require(self.state in ("reset", "carry"), "model.state", self.state, "reset or carry")
        directions = ("forward", "backward", "both")
        require(self.direction in directions, "model.direction", self.direction, "forward, backward or both")
        by_sentence = self.direction == "forward" or self.state == "reset"
        require(by_sentence, "model.state", self.state, f"reset with model.direction={self.direction}")
        require(
            self.maxent_size == 0 or 1000 <= self.maxent_size <= MAX_MAXENT_SIZE,
            "model.maxent_size",
            self.maxent_size,
            f"0, or between 1,000 and {MAX_MAXENT_SIZE:,}: it counts weights, not millions",
        )
        require_range("model.maxent_order", self.maxent_order, 2, MAX_ORDER)


def stored_model(fields: dict[str, Any]) -> ModelConfig:
    """A run's settings. Those that it is too old to have were off, and not left open."""
    fields = {"learn_classes": False, "class_cost": 0.0} | fields
    return ModelConfig(**fields)
