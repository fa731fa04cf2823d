"""One job of a sweep: `rnnlm-train`, which saves and stops if the sweep's process is killed."""

import os
import signal
import sys
import threading
import time

from rnnlm_jax.cli import train
from rnnlm_jax.sweeps.jobs import SWEEP_PID, is_running


def _stop_after(pid: int) -> None:
    while is_running(pid):
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    if SWEEP_PID in os.environ:
        threading.Thread(target=_stop_after, args=[int(os.environ[SWEEP_PID])], daemon=True).start()
    sys.exit(train.main())
