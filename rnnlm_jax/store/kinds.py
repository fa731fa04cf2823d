"""The kinds of stored folder. docs/formats.md gives their layouts."""

from typing import NamedTuple


class Kind(NamedTuple):
    name: str
    file: str  # of its manifest
    version: int  # the one that is written; migrations.py leads to it from the others
    fields: tuple[str, ...]  # that every manifest has
    # The manifest itself has a checksum. Those that people may edit have none.
    is_sealed: bool = False


RUN = Kind("run", "run.json", 8, ("format", "config", "texts"))
CHECKPOINT = Kind("checkpoint", "record.json", 2, ("best", "progress"), is_sealed=True)
NGRAM = Kind("n-gram model", "ngram.json", 5, ("format", "words", "counts"), is_sealed=True)
MIXTURE = Kind("mixture", "mixture.json", 1, ("format", "components"))
WEIGHTS = Kind("weights", "weights.json", 1, ("format", "total", "features"))
EXPERIMENT = Kind("experiment", "experiment.json", 7, ("format", "config", "system"))
STAGE = Kind("stage", "stage.json", 4, ("key",))
SWEEP = Kind("sweep", "sweep.json", 2, ("keys",))
JOB = Kind("job", "job.json", 1, ("settings", "side_by_side", "state", "error"))
RESULT = Kind("result", "result.json", 1, ("version",))
# Its manifest is in the safetensors file's metadata, under that name.
MODEL_FILE = Kind("model", "model.json", 1, ("format", "model", "crc32"))
# In the cache.
CORPUS = Kind("corpus", "corpus.json", 1, ("types", "tokens"), is_sealed=True)
KERNELS = Kind("kernels", "kernels.json", 1, ("checksums",))

MODELS = (RUN, NGRAM, MIXTURE)
VOCABULARY_FILE = "vocabulary.json"
# An rnnlm model in a folder of its own.
RNNLM_FILE = "model.rnnlm"
