"""Write an Elman network as a model file for Mikolov's rnnlm.

usage: rnnlm-export lm=RUN [key=value ...]

  lm=            a run folder, or an rnnlm model to convert between text and binary
  file=          the file to write (default: model.rnnlm in out=)
  binary=true    rnnlm's binary format, in place of text
  out=           where to write result.json (default: a new folder under outputs/)"""

from dataclasses import dataclass

from rnnlm_jax.cli.app import given, run_command
from rnnlm_jax.cli.destination import destination
from rnnlm_jax.cli.overrides import compose


@dataclass
class ExportKeys:
    lm: str | None = None
    file: str | None = None
    binary: bool = False
    out: str | None = None


def _run(arguments: list[str]) -> None:
    keys = compose("export", ExportKeys(), arguments)
    lm = given(keys.lm, "lm=RUN")
    from rnnlm_jax.models.exporting import export  # JAX takes seconds to import.

    with destination(keys.out, "export") as out:
        print(f"rnnlm model: {export(lm, out.folder, file=keys.file, binary=keys.binary)}")


def main(arguments: list[str] | None = None) -> int:
    return run_command(_run, __doc__, arguments)
