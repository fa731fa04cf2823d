"""From parallel text to a report: translate, rescore with n-grams, networks and mixtures, and compare.

usage: rnnlm-experiment [key=value ...]

  rnnlm-experiment                  the demo, on synthetic text
  rnnlm-experiment -m task=tourist model.hidden=50,100     a sweep, whose jobs share stages
  rnnlm-experiment parallel.train=pairs.tsv data.tokenize=moses source=es target=en out=mine

  task=                 demo, tourist, xerox, btec, pydocs, europarl_small or europarl
  translator=tuple      tuple n-grams, rescored by feed-forward networks, in place of phrases
  parallel.train=       a TSV or ||| file, or a path without the suffix; parallel.dev=, .test= or held out
  source= target=       the two languages, which are those suffixes
  more_refs.dev=        further references, as [A,B]; also more_refs.test=
  data.tokenize=moses   for raw text in and out; also data.subwords=, data.lowercase=, data.encoding=
  orders=[3,5]          of the n-grams, and the networks' steps of BPTT (default: 2 to 5)
  more_bptt=[6,7,8,9]   further networks, mixed with the best n-gram
  more_smoothings=      further n-grams, such as [witten_bell]
  max_sentences=        use only so many of dev and of test
  model.hidden=         and the other keys of rnnlm-train, for the networks
  network=              a network that is trained already; lm=hf:NAME adds a row for a pretrained model
  align.file=           your word alignments; phrases.table= takes a Moses phrase table
  nbest.dev= nbest.test=   your decoder's lists, in place of the first pass; or graphs.dev=, graphs.test=
  out=                  the folder (default: a new one under outputs/)
  overwrite=true        replace a finished experiment in out=, redoing only the stages that changed
  resume=true           take the other keys from out=; reuse=[A,B] takes stages from other experiments

docs/configuration.md lists every key."""

from dataclasses import dataclass, field
from pathlib import Path

from rnnlm_jax.cli.app import given, part_of, run_command
from rnnlm_jax.cli.command_line import read_command_line
from rnnlm_jax.cli.destination import destination
from rnnlm_jax.cli.overrides import compose, typed_values
from rnnlm_jax.cli.train import without_unused_presets
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import EXPERIMENT_FILE, SWEEP_FILE, reading, user_path
from rnnlm_jax.experiment.config import TRAINING_SECTIONS, ExperimentConfig, from_fields
from rnnlm_jax.experiment.stages import read_description


@dataclass
class ExperimentKeys(ExperimentConfig):
    out: str | None = None
    overwrite: bool = False
    resume: bool = False
    reuse: list[str] = field(default_factory=list)
    require_accelerator: bool = False


def read_keys(arguments: list[str]) -> ExperimentKeys:
    typed = typed_values(arguments)
    if typed.get("translator") == "tuple":
        tuple_defaults = [] if {"model", "recipe"} & set(typed) else ["model=feedforward", "model.classes=1"]
        # The demo sets this key, which tuples would refuse.
        arguments = [
            *tuple_defaults,
            f"phrases.max_length={ExperimentConfig().phrases.max_length}",
            *arguments,
        ]
    without_demo = arguments if "task" in typed else ["task=custom", *arguments]
    names_text = any(key == "task" or key.startswith("parallel.") for key in typed)
    keys = compose("experiment", ExperimentKeys(), without_demo if names_text else arguments)
    folder = user_path(given(keys.out, "out=FOLDER")) if keys.resume else None
    if folder is None or (names_text and not (folder / EXPERIMENT_FILE).exists()):
        return keys
    description = read_description(folder)
    with reading(folder / EXPERIMENT_FILE):
        earlier = from_fields(ExperimentKeys(), description.get("pending") or description["config"])
        earlier.out = None
        earlier.resume = False
    return compose("experiment", earlier, without_demo)


def _experiments_in(path: str) -> list[Path]:
    """The folder of `reuse=`, or if it is a sweep's, those of its jobs."""
    folder = user_path(path)
    if (folder / SWEEP_FILE).exists():
        return sorted(file.parent for file in folder.glob(f"*/{EXPERIMENT_FILE}"))
    if not (folder / EXPERIMENT_FILE).exists():
        raise UserError(f"reuse={path} holds no experiment, and no sweep of them. Check the path.")
    return [folder]


def _run(arguments: list[str]) -> None:
    line = read_command_line("experiment", ExperimentKeys(), arguments)
    if line.multirun:
        from rnnlm_jax.cli.sweep import sweep  # Its report needs Matplotlib, which is slow to import.

        return sweep("experiment", ExperimentKeys(), line)
    keys = without_unused_presets(read_keys(line.arguments), typed_values(line.arguments))
    line.show_if_asked(keys)
    keys.check()
    # A task may set these too, so only those that were typed are refused.
    training = [key for key in typed_values(line.arguments) if key.partition(".")[0] in TRAINING_SECTIONS]
    if keys.network is not None and training:
        raise UserError(f"network={keys.network} is trained already. Leave out {training[0]}=.")
    others = [folder for path in keys.reuse for folder in _experiments_in(path)]
    from rnnlm_jax.experiment.pipeline import run_experiment  # JAX and Numba take seconds to import.

    with destination(keys.out, "experiment") as out:
        config = part_of(keys, ExperimentConfig)
        reuse = [folder for folder in others if folder.resolve() != out.folder.resolve()]
        result = run_experiment(
            config,
            out.folder,
            keys.require_accelerator,
            reuse=reuse,
            resume=keys.resume,
            overwrite=keys.overwrite,
        )
        print(result.table)
        print(f"Best on dev: {result.best['name']}")
        out.show("Report:     ", result.page)


def main(arguments: list[str] | None = None) -> int:
    return run_command(_run, __doc__, arguments)
