"""The metrics log again, as an event file for TensorBoard."""

import sys
import time
from pathlib import Path
from typing import Any

from rnnlm_jax.core.typed_values import as_typed

# tensorboardX imports PyTorch, if that is installed, only for a type annotation. That takes seconds.
_hides_torch = sys.modules.setdefault("torch", None) is None  # type: ignore[arg-type]
try:
    from tensorboardX import writer
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event, SessionLog
    from tensorboardX.summary import hparams, scalar
finally:
    if _hides_torch:
        del sys.modules["torch"]

FOLDER = "tensorboard"
_TAGS = {
    "train_perplexity": "perplexity/train",
    "valid_perplexity": "perplexity/valid",
    "train_pseudo_perplexity": "pseudo_perplexity/train",
    "valid_pseudo_perplexity": "pseudo_perplexity/valid",
    "gradient_norm": "gradient/norm",
    "words_per_second": "speed/words_per_second",
    "rate_scale": "schedule/rate_scale",
    "epoch": "schedule/epoch",
}


class EventFile:
    """An event file that replaces earlier ones, since a run that rolls back drops its later events."""

    def __init__(self, run_folder: Path, settings: dict[str, Any], measure: str) -> None:
        folder = run_folder / FOLDER
        folder.mkdir(exist_ok=True)
        for path in folder.glob("events.out.tfevents.*"):
            path.unlink()
        # Weights & Biases learns of a folder by replacing this class. It is not used for writing, since its
        # thread would meet a full disk with a traceback.
        if "wandb" in sys.modules:
            writer.EventFileWriter(str(folder)).close()
        self._writer = EventsWriter(str(folder / "events"), ".run")
        self._writer.write_event(
            Event(wall_time=time.time(), session_log=SessionLog(status=SessionLog.START))
        )
        values = {
            key: value if isinstance(value, int | float) else as_typed(value)
            for key, value in settings.items()
            if value is not None
        }
        metrics = dict.fromkeys(
            _TAGS[key] for key in (f"valid_{measure}", f"train_{measure}", "words_per_second")
        )
        for summary in hparams(values, metrics)[:2]:
            self._writer.write_event(Event(wall_time=time.time(), summary=summary))
        self._writer.flush()

    def add(self, record: dict[str, Any]) -> None:
        for key, tag in _TAGS.items():
            if key in record:
                summary = scalar(tag, min(record[key], 1e38))
                self._writer.write_event(Event(wall_time=time.time(), step=record["step"], summary=summary))
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
