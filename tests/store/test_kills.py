import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.parametrize(("job", "trials"), [("ngram", 25), ("checkpoint", 10), ("stages", 15)])
def test_a_kill_leaves_the_old_work_or_the_new_where_folders_cannot_be_renamed(job, trials):
    program = Path(__file__).with_name("killed_jobs.py")
    done = subprocess.run([sys.executable, program, job, str(trials)], capture_output=True, text=True)
    assert done.returncode == 0 and int(done.stdout) == trials, done.stderr
