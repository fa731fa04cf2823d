"""Settings that define a network."""

from dataclasses import dataclass

from rnnlm_jax.core.errors import require, require_range
from rnnlm_jax.neural.cells.registry import check_cell_name

MAX_HIDDEN = 1_000_000
MAX_LAYERS = 16
MAX_ORDER = 20
MAX_MAXENT_SIZE = 2_000_000_000


@dataclass
class ModelConfig:
    """The `model.*` keys; docs/configuration.md describes each."""

    name: str = "elman"
    hidden: int = 200
    classes: int | None = None
    class_mass: str = "sqrt"
    state: str = "reset"
    embedding: int | None = None
    layers: int = 1
    order: int | None = None
    direction: str = "forward"
    class_file: str | None = None
    learn_classes: bool = False
    maxent_size: int = 0
    maxent_order: int = 3

    def check(self) -> None:
        check_cell_name(self.name)
        require_range("model.hidden", self.hidden, 1, MAX_HIDDEN)
        require_range("model.embedding", self.embedding, 1, MAX_HIDDEN)
        require_range("model.layers", self.layers, 1, MAX_LAYERS)
        require_range("model.order", self.order, 2, MAX_ORDER)
        require_range("model.classes", self.classes, 1)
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
