import itertools

import pytest

from rnnlm_jax.hypotheses.formats.entries import parse_features
from rnnlm_jax.hypotheses.formats.feature_parser import FeatureParser

TOKENS = ("a=", "b=", "a:", "a=1", "1", "-2.5", "nan", "1e308", "x")
FIELDS = [" ".join(tokens) for size in range(5) for tokens in itertools.product(TOKENS, repeat=size)]


def outcome(parse, field):
    try:
        features, style = parse(field)
    except ValueError as error:
        return str(error)
    return list(features.items()), style


@pytest.mark.parametrize(
    "first",
    ["", "1 2", "a= 1 2 3", "a= 1 b= 2", "a: 1 b= 2", "1 a= 2 3", "a= 1 a= 2", "a=1 b= 2", "a=1", "1 F= 2"],
)
def test_every_short_field_is_read_or_refused_as_it_is_token_by_token(first):
    parser = FeatureParser()
    for field in (first, first, *FIELDS):
        assert outcome(parser.parse, field) == outcome(parse_features, field), field
