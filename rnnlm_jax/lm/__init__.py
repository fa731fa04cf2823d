"""What works on every kind of model: loading, mixing, evaluating and sampling."""
