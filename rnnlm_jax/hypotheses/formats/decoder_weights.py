"""Reading the weights in a moses.ini, a joshua.config, a Thot header, or lines of `name value`."""

import re
from string import digits

from rnnlm_jax.hypotheses.formats.entries import Features, finite, parse_features
from rnnlm_jax.hypotheses.formats.lines import Lines, gathered, thot_header

_JOSHUA_SETTING = re.compile(r"(tm|lm)\s*=\s*[A-Za-z]|(feature.?function|top.?n|mark.?oovs)\s*=")
_OLD_MOSES_SECTIONS = {"[weight-d]": "d", "[weight-l]": "lm", "[weight-t]": "tm", "[weight-w]": "w"}


def read_decoder_weights(lines: Lines) -> tuple[Features, set[str]]:
    """The weights, and the features among them that the decoder's lists may lack."""
    pairs: list[tuple[str, float]] = []
    section = None
    declared: list[str] = []
    untuneable: set[str] = set()
    opening = [line.strip() for line in lines.peek(1000)]
    if opening and opening[0][0] == "#" and re.match(r"[-\d.]|$", "".join(opening[1:2])):
        return gathered(thot_header(next(iter(lines)))), set()
    is_joshua = any(map(_JOSHUA_SETTING.match, opening))
    for line in lines:
        if not (line := line.partition(" #")[0].strip()) or line[0] == "#" or (is_joshua and "=" in line):
            continue
        name, *values = line.split()
        if line[0] == "[":
            section = line
        elif section in _OLD_MOSES_SECTIONS:
            pairs += [(_OLD_MOSES_SECTIONS[section], finite(value, "weight")) for value in line.split()]
        elif section == "[feature]":
            numbered = f"{name}{sum(other.rstrip(digits) == name for other in declared)}"
            declared.append(next((value[5:] for value in values if value.startswith("name=")), numbered))
            if {"tuneable=false", "tuneable=0"} & set(values):
                untuneable.add(declared[-1])
        elif section in (None, "[weight]"):
            labelled = line if "=" in name or name[-1] == ":" else f"{name}= {' '.join(values)}"
            pairs += [
                (name, value) for name, weights in parse_features(labelled)[0].items() for value in weights
            ]
    features = gathered(pairs)
    # Moses's vector of scores follows [feature], and Joshua leaves out a feature whose value is 0.
    if features.keys() <= set(declared):
        features = {name: features[name] for name in declared if name in features}
    return features, set(features) if is_joshua else untuneable
