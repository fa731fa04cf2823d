"""A sweep's keys: those that its folder remembers, and which of them are lists to sweep over."""

import re

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from rnnlm_jax.cli.command_line import CommandLine
from rnnlm_jax.cli.composition import compose, split_options
from rnnlm_jax.cli.config_files import ConfigFiles
from rnnlm_jax.cli.schema import is_in_dict, quoted, require_key
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import reading, user_path
from rnnlm_jax.core.keys import Key
from rnnlm_jax.core.typed_values import as_typed, list_items, unquoted
from rnnlm_jax.models.pretrained import names_pretrained
from rnnlm_jax.store.kinds import EXPERIMENT, MODELS, SWEEP
from rnnlm_jax.store.manifests import holds, read_manifest
from rnnlm_jax.text.shards import absolute_text, matches

# What reads the environment, names code to run or a database to open, or names a file that may do so.
_UNTRUSTED = re.compile(r"\$\{[^}]*:|\$\{[^}]*\$|_target_|^model(\.name)?=.*\.|^-|^(task|recipe)=.*\.ya?ml")
# Others of Hydra's keys hold commands, set the environment, or go into a batch script as they are.
_PLAIN_HYDRA_KEY = re.compile(
    r"hydra(/(launcher|sweeper|sweeper/sampler)"
    r"|\.launcher\.(timeout_min|(cpus|gpus|tasks|mem)_\w+|nodes|name|partition|qos|constraint|exclude|gres|account"
    r"|signal_delay_s|max_num_timeout|array_parallelism|stderr_to_stdout|n_jobs|backend|prefer|verbose|batch_size)"
    r"|\.sweeper\.(n_trials|n_jobs|direction|study_name|max_failure_rate|max_batch_size|sampler\.\w+))=[\w.:,+-]*"
)


def earlier_keys(
    line: CommandLine, out: str | None, resume: bool, overwrite: bool, typed: dict[str, str]
) -> dict[str, str]:
    """The keys that the sweep in `out` began with, if it is to be resumed."""
    if out is None:
        if resume:
            raise UserError("resume=true needs the sweep's folder. Add out=FOLDER.")
        return {}
    folder = user_path(out)
    if any(holds(folder, kind) for kind in (*MODELS, EXPERIMENT)):
        raise UserError(f"{folder} holds a single run, not a sweep. Leave out -m, or give another out=.")
    if not holds(folder, SWEEP):
        if resume and not typed:
            raise UserError(f"{folder} holds no sweep to resume. Check the path.")
        return {}
    stored = read_manifest(folder, SWEEP)
    if (other := stored["command"]) != line.command:
        raise UserError(f"{folder} holds a sweep of rnnlm-{other}. Use that command, or give another out=.")
    if not resume and overwrite:
        return {}
    if not resume:
        raise UserError(
            f"{folder} already holds a sweep. Go on with it (resume=true), run its jobs again "
            "(overwrite=true), or give another out=."
        )
    with reading(folder / SWEEP.file):
        earlier = {key: str(value) for key, value in stored["keys"].items()}
    for key, value in earlier.items():
        # The folder may come from someone else.
        is_hydras = key.lstrip("+~").startswith("hydra") and not _PLAIN_HYDRA_KEY.fullmatch(f"{key}={value}")
        is_path = key in line.keys and line.keys[key].rules.is_input
        if key not in typed and not is_path and (is_hydras or _UNTRUSTED.search(f"{key}={value}")):
            raise UserError(f"The sweep's {key}={value} is not taken from its folder. Give that key again.")
    return earlier


def absolute(key: str, value: str, keys: dict[str, Key]) -> str:
    """Make an input's path absolute, so that jobs and a resumed sweep may start in any folder."""

    def one(path: str) -> str:
        return path if _is_size(key, path) or names_pretrained(path) else absolute_text(path)

    if value in ("null", "") or key not in keys or not keys[key].rules.is_input:
        return value
    return (
        as_typed(list(map(one, list_items(value))))
        if keys[key].is_list
        else ",".join(map(one, _paths(key, value)))
    )


def sweep_override(line: CommandLine, key: str, value: str) -> str | None:
    """The Hydra override that sweeps over `value`, or None if that is a single value."""
    declared = line.keys.get(key)
    is_input = declared is not None and declared.rules.is_input
    if (declared and is_input and declared.is_list) or key == "arpa":
        return None
    if is_input or re.search(r"\.ya?ml", value):
        texts = _paths(key, value) if is_input else split_options(value)
        _refuse_repeats(key, value, texts)
        return f"{key}={','.join(map(quoted, texts))}" if len(texts) > 1 else None
    if not re.search("[,(]", value):
        return None
    try:
        override = OverridesParser.create().parse_override(f"{key}={value}")
        choices = list(override.sweep_string_iterator()) if override.is_choice_sweep() else []
    except HydraException as error:
        raise UserError(f"{key}={value} is not valid. Write a list as 50,100,200 or range(1,4).") from error
    if not override.is_sweep_override():
        return None
    require_key(key, line.keys | dict.fromkeys(ConfigFiles(line).groups, line.keys["out"]), ())
    for choice in choices:
        compose(line, {key: choice})
    _refuse_repeats(key, value, choices)
    return f"{'++' * is_in_dict(key, line.keys)}{key}={value}"


def _refuse_repeats(key: str, value: str, choices: list[str]) -> None:
    if len(set(choices)) < len(choices):
        raise UserError(f"{key}={value} names a value twice. To repeat a run, sweep over seed=.")


def _is_size(key: str, value: str) -> bool:
    return key == "data.subwords" and (value.isdecimal() or value == "null")


def _paths(key: str, value: str) -> list[str]:
    """Split `value` at commas only so that every piece exists, since a name may hold commas too."""

    def exists(text: str) -> bool:
        path = user_path(text)
        if key.startswith("parallel.") and path.parent.is_dir() and not (path.is_file() or matches(text)):
            # The path is without a language's suffix.
            return any(file.name.startswith(f"{path.name}.") for file in path.parent.iterdir())
        return _is_size(key, text) or (bool(text) and bool(matches(text)))

    paths: list[str] = []
    pieces: list[str] = []
    for piece in unquoted(value).split(","):
        pieces.append(piece)
        if exists(",".join(pieces)):
            paths.append(",".join(pieces))
            pieces.clear()
    return [unquoted(value)] if pieces else paths
