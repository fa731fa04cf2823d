"""What the readers of the formats share while one set of lists is read."""

from dataclasses import dataclass, field
from pathlib import Path

from rnnlm_jax.hypotheses.config import DecoderOutput


@dataclass
class ListReading:
    config: DecoderOutput
    subwords: str  # as `plain_text` takes it
    file_number: int = 0  # among a folder's files
    ids: set[int] = field(default_factory=set)  # of all sentences met, wanted or not
    utterances: dict[str, int] = field(default_factory=dict)  # each one's sentence id
    thot_files: dict[int, Path] = field(default_factory=dict)  # by sentence, to write them again
    takes_detokenized: bool = False  # whether to prefer a decoder's own detokenised text
    may_have_gaps: bool = False  # whether some sentences may be absent, as in a shard

    def wants(self, sentence: int) -> bool:
        """Whether to yield that sentence's hypotheses. Call it for every sentence."""
        self.ids.add(sentence)
        return self.config.wants(sentence)
