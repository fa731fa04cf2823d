"""The stored examples of each format version, unpacked into `STORED`. README.md says how they were made."""

import atexit
import shutil
import tarfile
import tempfile
from pathlib import Path

STORED = Path(tempfile.mkdtemp(prefix="rnnlm-jax-stored-"))
atexit.register(shutil.rmtree, STORED, ignore_errors=True)
for path in Path(__file__).parent.glob("*.tar.xz"):
    with tarfile.open(path) as archive:
        # Python 3.11.2 has no filter=, and later ones warn without a filter.
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(STORED)
