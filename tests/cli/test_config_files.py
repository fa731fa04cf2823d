"""A user's own YAML files, Hydra's flags, and the same configurations from Python."""

import shlex
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import hydra
import pytest
import yaml
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

import rnnlm_jax
from rnnlm_jax.cli.commands import COMMANDS
from rnnlm_jax.cli.config_files import CONF
from rnnlm_jax.cli.schema import structured_config
from rnnlm_jax.core.keys import flattened
from tests.cli.test_commands import WITH_KEYS
from tests.helpers import read_keys, small_arguments

AWKWARD = "año 1, [b]=(c) ${x} it's"


def write(files, folder="."):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(text if isinstance(text, bytes) else text.encode())


@pytest.fixture
def keys_of(command):
    return lambda line: dict(flattened(yaml.safe_load(command(f"{line} --cfg job"))))


HYDRAS = {
    "task/mine.yaml": "# @package _global_\ndata: {corpus: ptb, min_count: 2}\n"
    "model: {hidden: 30, classes: 7}",
    "task/more.yaml": "# @package _global_\ndefaults: [tourist]\nmodel: {classes: 9}",
    "model/deep.yaml": "defaults: [lstm]\nlayers: 2\nhidden: 40",
    "recipe/slow.yaml": "# @package _global_\ndefaults: [override /model: deep]\ntrain: {window: 5}",
    "optimizer/adam.yaml": "name: adam\nrate: 1e-3\noptions: {b1: 0.8}",
    "optimizer/plain.yaml": "name: sgd",
    "trial/a.yaml": "# @package _global_\ndefaults: [override /optimizer: plain, override /model: gru]\n"
    "seed: 4",
    "rates.yaml": "dropout: 0.25\ninput_dropout: ${.dropout}",
    "paper.yaml": "defaults: [train, optimizer: adam, rates@train, optional extra: absent, _self_, "
    "override task: mine]\nseed: ${model.classes}\nout: runs/${data.corpus}-${model.hidden}",
    "first.yaml": "defaults: [train_keys, _self_, task: ptb, recipe: accelerator]\nmodel: {hidden: 5}",
    "next.yaml": "defaults: [paper, _self_, override optimizer: plain]\nmodel: {hidden: 11}",
}


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("train", "task=mine"),
        ("train", "task=mine recipe=ptb_lstm"),
        ("train", "task=mine model=feedforward"),
        ("train", "task=more recipe=slow model.layers=3"),
        ("train", "model=deep recipe=ptb_feedforward model.order=4"),
        ("paper", ""),
        ("paper", "task=tourist optimizer=plain model.hidden=8"),
        ("paper", "+trial=a"),
        ("first", ""),
        ("next", "recipe=slow"),
    ],
)
def test_files_compose_as_in_hydra(name, overrides, keys_of, monkeypatch):
    write(HYDRAS, "conf")
    found = keys_of(f"train -cd conf -cn {name} {overrides}")
    shutil.copytree(CONF, "conf", dirs_exist_ok=True)
    assert keys_of(f"train -cp conf -cn {name} {overrides}") == found
    monkeypatch.setattr(ConfigStore.instance(), "repo", dict(ConfigStore.instance().repo))
    ConfigStore.instance().store("train_keys", structured_config(COMMANDS["train"].keys()))
    with hydra.initialize_config_dir(str(Path("conf").absolute()), version_base="1.3"):
        config = hydra.compose(name, overrides.split())
    assert found == dict(flattened(OmegaConf.to_container(config, resolve=True)))


@pytest.mark.parametrize(
    "flags",
    [
        ["--config-dir", AWKWARD, "--config-name", "paper"],
        [f"-cd={AWKWARD}", "-cn=paper.yaml"],
        [f"--config-path={AWKWARD}", "-cn", "paper"],
        ["-cp", AWKWARD],
        ["-cn", f"{AWKWARD}/paper"],
        [f"recipe={AWKWARD}/recipe/fast.yml", f"task={AWKWARD}/task/ptb.yaml", "seed=3"],
    ],
)
def test_every_way_to_name_a_file(flags, keys_of):
    files = {
        "paper.yaml": "\ufefftask: ptb\r\nrecipe: fast\r\nseed: 3\r\n",
        "train.yaml": "defaults: [train, task: ptb, recipe: fast]\nseed: 3",
        "task/ptb.yaml": "defaults: [ptb]\nmodel.classes: 6",
        "recipe/fast.yml": "\ufeff# Fast.\r\n# @package train\r\ndefaults: [/model: mine]\r\nstreams: 64\r\n",
        "model/mine.yaml": "model: {name: gru}",
    }
    write(files, AWKWARD)
    typed = "task=ptb model=gru model.classes=6 train.streams=64 seed=3"
    assert keys_of(f"train {shlex.join(flags)}") == keys_of(f"train {typed}")


ODD = shlex.quote(AWKWARD)
SAVED = {
    "train": f"recipe=ptb_lstm optimizer.name=adam optimizer.options.b1=0.5 data.test={ODD} out=0123",
    "eval": f"lm={ODD} text=no per_word=true",
    "sample": "prefix=\"''a': \\\\\\${b}''\"",
    "ngram": "task=ptb ngram.min_counts=[1,1,2] ngram.delta=1e-7",
    "mix": "\"lms=['a, b',it's,\\${c}]\" weights=[0.2,0.3,0.5]",
    "rescore": "lm=a sentences=10:20 search.beam=3",
    "experiment": "task=btec source=no orders=[3]",
    "bench": "model=elman,lstm model.hidden=1,2 seconds=1",
}


@pytest.mark.parametrize("name", WITH_KEYS)
def test_shown_keys_work_as_a_file(name, command):
    shown = command(f"{name} {SAVED.get(name, 'out=x')} --cfg job")
    assert shown != command(f"{name} -c=job") and not list(Path().iterdir())
    Path("saved.yaml").write_text(shown)
    assert command(f"{name} -cn saved.yaml --cfg job") == shown
    info = command(f"{name} --info -cn saved")
    assert f"#   {Path('saved.yaml').absolute()}\n" in info and info.endswith(shown)
    Path("saved.yaml").write_text("ot: x")
    assert "saved.yaml: There is no key ot. Did you mean out?" in command(f"{name} -cn saved", 2)


def test_values_in_a_file_are_read_as_typed(monkeypatch, keys_of):
    monkeypatch.setenv("TEXTS", "a, b")
    text = "sentences: 10:20\nweights: no\nout: 0123\nrefs: ['${oc.env:TEXTS}/1', '${hydra:runtime.cwd}/2']"
    write({"mine.yaml": text + "\nlm: \\${x}\nsize: ???"})
    keys = keys_of("rescore -cn mine size=4")
    assert [keys[key] for key in ("sentences", "weights", "out", "lm")] == ["10:20", "no", "0123", ["\\${x}"]]
    assert keys["refs"] == ["a, b/1", f"{Path.cwd()}/2"]


def test_a_files_keys_count_as_typed(texts, trained, command, keys_of, result_of):
    lines = [argument.replace("=", ": ") for argument in small_arguments(texts)]
    write(
        {"mine.yaml": "\n".join(lines), "order.yaml": "model: {order: 3}", "tuples.yaml": "translator: tuple"}
    )
    # With a text of one's own, the demo's sizes do not apply.
    assert keys_of("train -cn mine") == keys_of(f"train {shlex.join(small_arguments(texts))}")
    assert keys_of("ngram task=mine.yaml")["data.corpus"] is None
    assert keys_of("experiment -cn tuples")["model.name"] == "feedforward"
    assert "has no use for it" in command("train -cn order model=lstm", 2)
    assert "Leave out model.hidden=" in command(f"train -cn mine init={trained.folder}", 2)
    command("train -cn mine out=run resume=true train.max_epochs=1")
    Path("more.yaml").write_text("out: run\nresume: true\ntrain: {max_epochs: 3}")
    command("train -cn more")
    assert result_of("run")["test"]["perplexity"] == trained.test.perplexity


def test_a_typed_choice_wins_over_saved_keys(command, keys_of):
    Path("saved.yaml").write_text(command("train model.hidden=9 --cfg job"))
    keys = keys_of("train -cn saved model=lstm task=ptb")
    assert (keys["model.name"], keys["data.corpus"], keys["model.hidden"]) == ("lstm", "ptb", 9)
    Path("adapt.yaml").write_text(command("train init=run data.train=text --cfg job"))
    assert keys_of("train -cn adapt")["init"] == "run"
    assert command("train -cn saved -c job -p model").startswith("# @package model\nname: elman\nhidden: 9\n")


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("model: {hiden: 3}", "-cn x model.hidden=3", "x.yaml: There is no key model.hiden. Did you mean"),
        ("hiden: 3", "model=x.yaml", "x.yaml: There is no key model.hiden"),
        ("sed: 3", "-m recipe=rnnlm,x.yaml", "x.yaml: There is no key sed"),
        ("seed: many", "recipe=x.yaml", "x.yaml: seed: Value 'many'"),
        ("seed: 1\nseed: 2", "-cn x", "x.yaml, line 2 is not valid YAML: found duplicate key"),
        ("seed: 1\n\ttask: ptb", "-cn x", "x.yaml, line 2 is not valid YAML"),
        ("seed=1", "-cn x", "x.yaml holds no keys"),
        ("out: año".encode("latin-1"), "-cn x", "x.yaml is not UTF-8"),
        ("out: ${nowhere}/a", "-cn x", "x.yaml: out: Interpolation key 'nowhere' not found"),
        ("out: ${a", "-cn x", "x.yaml: out: "),
        ("seed: ???", "-cn x", "x.yaml: seed has no value"),
        ("train:\nseed: 1", "-cn x", "x.yaml: train is empty"),
        ("defaults: {task: ptb}", "-cn x", "x.yaml: `defaults` must be a list"),
        ("defaults: [task: pbt]", "-cn x", "There is no task=pbt. Choose from: btec"),
        ("defaults: [tsak: ptb]", "-cn x", "x.yaml: Could not find 'tsak/ptb'"),
        ("defaults: [override tsak: ptb]", "-cn x", "x.yaml: Could not override 'tsak'"),
        ("task: [ptb, demo]", "-cn x", "add -m"),
        ("model: lstm", "task=x.yaml", "a task cannot choose the model"),
        ("", "-m model=glob(*)", "is not valid"),
        ("defaults: [x]", "-cn x", "x.yaml includes itself"),
        ("hydra: {run: {dir: a}}", "-cn x", "x.yaml: hydra.run.dir has no effect"),
        ("", "-cn y", "There is no YAML file y"),
        ("", "recipe=y.yaml", "There is no recipe=y.yaml. Check the path"),
        ("", "-cd x.yaml", "is no folder"),
        ("", "-cn", "-cn: expected one argument"),
        ("", "--cfg hydra", "invalid choice"),
        ("", "--config x", "Cannot read the argument '--config'"),
    ],
)
def test_mistakes(text, arguments, message, command):
    write({"x.yaml": text})
    assert message in command(f"train {arguments}", 2)
    assert not Path("outputs").exists()


def test_files_that_include_each_other_are_refused(command):
    write({"a.yaml": "defaults: [b]", "b.yaml": "defaults: [a]"})
    assert "include each other" in command("train -cn a", 2)


def test_one_recipes_choice_is_not_given_to_the_other_jobs_of_a_sweep(keys_of):
    write({"a.yaml": "model: gru", "b.yaml": "train: {dropout: 0.1}"})
    assert set(keys_of("train -m recipe=a.yaml,b.yaml")) == {"hydra.mode", "recipe"}
    assert keys_of("train -m recipe=a.yaml seed=1,2")["model"] == "gru"


def test_a_defaults_list_may_follow_the_task_and_values_keep_their_types(keys_of):
    files = {
        "main.yaml": "defaults: [task: ptb, optional site: '${task}']\noptimizer: {options: {mask: [1, 2]}}",
        "site/ptb.yaml": "seed: 9",
        "bench.yaml": "devices: null",
    }
    write(files, "conf")
    keys = keys_of("train -cd conf -cn main")
    assert (keys["seed"], keys["optimizer.options.mask"]) == (9, [1, 2])
    assert keys_of("bench -cp conf")["devices"] == [] and keys_of("bench devices=null,1")["devices"] == [
        None,
        1,
    ]


def test_a_tasks_key_that_the_model_does_not_use_is_dropped():
    assert read_keys(["task=btec", "model=elman"]).model.embedding is None
    assert read_keys(["task=btec", "model=elman", "model.embedding=32"]).model.embedding == 32


@pytest.mark.parametrize(
    ("function", "arguments", "line"),
    [
        ("run_config", {}, "train"),
        ("run_config", {"task": "btec", "model": "lstm"}, "train task=btec model=lstm"),
        (
            "run_config",
            {"recipe": Path("x.yaml"), "overrides": {"data": {"train": Path(AWKWARD)}}},
            f"train data.train={ODD} data.lowercase=true",
        ),
        ("data_config", {"task": "ptb", "file": "x"}, "ngram task=ptb data.lowercase=true"),
        (
            "experiment_config",
            {"overrides": {"translator": "tuple", "orders": (3, 4)}},
            "experiment translator=tuple orders=3,4",
        ),
    ],
)
def test_python_gives_the_commands_configuration(function, arguments, line, command):
    write({"x.yaml": "data: {lowercase: true}"})
    found = asdict(getattr(rnnlm_jax, function)(**arguments))
    shown = OmegaConf.to_object(OmegaConf.create(command(f"{line} --cfg job")))
    assert found == (shown["data"] if function == "data_config" else {key: shown[key] for key in found})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": "pbt"}, "Choose from"),
        ({"model": rnnlm_jax.ModelConfig()}, "of type ModelConfig"),
        ({"overrides": ["seed=1"]}, "must be a dict"),
        ({"overrides": {"model.hiden": 1}}, "Did you mean model.hidden"),
        ({"overrides": {"out": "x"}}, "out is no part"),
        ({"overrides": {"init": object()}}, "init is a object"),
    ],
)
def test_mistakes_from_python(arguments, message):
    with pytest.raises(rnnlm_jax.UserError, match=message):
        rnnlm_jax.run_config(**arguments)


OWN_APPLICATION = """
import hydra, rnnlm_jax
from hydra.core.hydra_config import HydraConfig

@hydra.main("conf", "train", version_base="1.2")
def main(config):
    made = rnnlm_jax.run_config(config.task, overrides=config.lm)
    again = hydra.compose("train", return_hydra_config=True)
    print(made.model.hidden, made.model.classes, again.size, again.hydra.job.name, HydraConfig.get().job.name)
    print(hydra.version.getbase())

main()
"""


def test_python_works_inside_a_hydra_application():
    write(
        {"app.py": OWN_APPLICATION, "conf/train.yaml": "task: ptb\nsize: 1\nlm: {model: {hidden: '${size}'}}"}
    )
    printed = subprocess.check_output([sys.executable, "app.py", "size=7"], text=True)
    assert printed.split() == ["7", "100", "1", "app", "app", "1.2"]


@pytest.mark.parametrize("recipe", ["ptb_elman", "ptb_feedforward", "ptb_lstm", "ptb_mingru", "rescoring"])
def test_a_recipe_takes_another_optimiser_or_layer(recipe):
    adam = rnnlm_jax.run_config(recipe=recipe, overrides={"optimizer.name": "adam"})
    assert (adam.optimizer.input_rate, adam.optimizer.output_rate) == (None, None)
    typed = {"optimizer.name": "adam", "optimizer.output_rate": 0.1}
    assert rnnlm_jax.run_config(recipe=recipe, overrides=typed).optimizer.output_rate == 0.1
    assert rnnlm_jax.run_config(recipe=recipe, model="mingru").train.weight_dropout == 0
    sgd = rnnlm_jax.run_config(recipe=recipe, overrides={"optimizer.name": "sgd", "optimizer.rate": 3.0})
    assert sgd.optimizer == rnnlm_jax.OptimizerConfig("sgd", 3.0)


def test_the_sgd_recipe_keeps_its_rates_for_sgd_alone():
    def optimizer(name):
        return rnnlm_jax.run_config(recipe="rnnlm", overrides={"optimizer.name": name}).optimizer

    assert optimizer("sgd") == rnnlm_jax.run_config(recipe="rnnlm").optimizer
    assert optimizer("row_adagrad") == rnnlm_jax.OptimizerConfig()
