"""One job of a sweep: the command in the first argument. It saves and stops if the sweep is killed."""

import os
import signal
import sys
import threading
import time

from rnnlm_jax.cli.main import main
from rnnlm_jax.sweeps.jobs import SWEEP_PID, is_running


def _stop_after(pid: int) -> None:
    while is_running(pid):
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    if SWEEP_PID in os.environ:
        threading.Thread(target=_stop_after, args=[int(os.environ[SWEEP_PID])], daemon=True).start()
    sys.exit(main(sys.argv.pop(1)))
