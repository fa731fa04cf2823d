"""The metrics log again, as an event file for TensorBoard."""

import sys
import time
from pathlib import Path
from typing import Any

# tensorboardX imports PyTorch, if that is installed, only for a type annotation. That takes seconds.
_hides_torch = sys.modules.setdefault("torch", None) is None  # type: ignore[arg-type]
try:
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event, SessionLog
    from tensorboardX.summary import scalar
finally:
    if _hides_torch:
        del sys.modules["torch"]

FOLDER = "tensorboard"
_TAGS = {
    "train_perplexity": "perplexity/train",
    "valid_perplexity": "perplexity/valid",
    "train_pseudo_perplexity": "pseudo_perplexity/train",
    "valid_pseudo_perplexity": "pseudo_perplexity/valid",
    "words_per_second": "speed/words_per_second",
    "rate_scale": "schedule/rate_scale",
    "epoch": "schedule/epoch",
}


class EventFile:
    """An event file that replaces earlier ones, since a run that rolls back drops its later events."""

    def __init__(self, run_folder: Path) -> None:
        folder = run_folder / FOLDER
        folder.mkdir(exist_ok=True)
        for path in folder.glob("events.out.tfevents.*"):
            path.unlink()
        # Not SummaryWriter, whose thread would meet a full disk with a traceback.
        self._writer = EventsWriter(str(folder / "events"))
        self._writer.write_event(
            Event(wall_time=time.time(), session_log=SessionLog(status=SessionLog.START))
        )

    def add(self, record: dict[str, Any]) -> None:
        for key, tag in _TAGS.items():
            if key in record:
                summary = scalar(tag, min(record[key], 1e38))
                self._writer.write_event(Event(wall_time=time.time(), step=record["step"], summary=summary))
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
