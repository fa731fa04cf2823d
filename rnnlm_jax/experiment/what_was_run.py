"""The part of an experiment's report that lets a reader describe it, and repeat it."""

from collections.abc import Iterator
from html import escape
from importlib.metadata import version
from pathlib import Path

from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.result_plots import Fields
from rnnlm_jax.models.loading import open_model
from rnnlm_jax.neural.model import NeuralModel
from rnnlm_jax.neural.storage.run_folder import read_network
from rnnlm_jax.reports import page
from rnnlm_jax.reports.runs import shown
from rnnlm_jax.reports.tables import Column, as_html
from rnnlm_jax.store.kinds import RUN
from rnnlm_jax.store.manifests import holds, read_manifest

_NETWORK_COLUMNS = (
    ("name", "network", "s"),
    ("model", "model", "s"),
    ("layers", "layers", "d"),
    ("hidden", "hidden", "d"),
    ("embedding", "embedding", "d"),
    ("tied", "tied", ""),
    ("order", "order", "d"),
    ("bptt", "BPTT", "d"),
    ("classes", "classes", "d"),
    ("maxent_size", "maximum-entropy weights", ",d"),
    ("vocabulary_size", "vocabulary", ",d"),
    ("seed", "seed", "d"),
)


def describe_network(folder: Path) -> Fields:
    """A network's sizes as it was built, which may have fewer classes than were asked for."""
    bptt = seed = None
    if holds(folder, RUN):
        network, _ = read_network(folder)
        trained = read_manifest(folder, RUN)["config"]
        bptt, seed = trained["train"]["bptt"], trained["seed"]
    else:
        model = open_model(folder)
        assert isinstance(model, NeuralModel)
        network = model.network
    config = network.config
    return {
        "name": folder.name,
        "model": config.name,
        **{key: getattr(config, key) for key in ("layers", "hidden", "embedding", "order")},
        "tied": config.tied or None,
        "bptt": bptt,
        "classes": len(network.classes),
        "maxent_size": config.maxent_size or None,
        "vocabulary_size": len(network.vocabulary),
        "seed": seed,
    }


def networks_table(result: Fields) -> list[Column]:
    columns = (
        Column(key, heading, [network[key] for network in result["networks"]], style)
        for key, heading, style in _NETWORK_COLUMNS
    )
    return [column for column in columns if any(column.cells)]


def section(config: ExperimentConfig, result: Fields) -> Iterator[str]:
    orders = [config.tuples.order] if config.by_tuples else config.all_orders
    smoothings = dict.fromkeys([config.usual_smoothing, *config.more_smoothings])
    first_pass = "your decoder's output"
    if config.decodes:
        first_pass = f"the {config.translator} translator, with lists of up to {config.size:,} translations"
    networks = "trained on the target side"
    if config.network is not None:
        networks = f"one that was trained already, from {config.network}"
    tuning = config.tuning()
    entries = {
        "first pass": first_pass,
        "n-grams": f"order {', '.join(map(str, orders))}; smoothing {', '.join(smoothings)}",
        "networks": networks,
        **({"pretrained": ", ".join(config.lm)} if config.lm else {}),
        "tokenising": str(config.data.normalizer()),
        **({"subwords": str(config.data.subwords)} if config.data.subwords else {}),
        "tuning": f"{tuning.objective} on dev, by simplex with {tuning.restarts} restarts"
        if tuning.method == "simplex"
        else f"expected {tuning.objective} on dev",
        "seed": str(config.seed),
        "release": f"rnnlm-jax {version('rnnlm-jax')}",
    }
    yield page.heading("What was run")
    yield page.definitions({term: escape(shown(text)) for term, text in entries.items()})
    yield page.scrolling(as_html(networks_table(result)))
    yield page.paragraph("This command repeats it, in a new folder:")
    yield f"<pre>{escape(result['command_line'])}</pre>"
