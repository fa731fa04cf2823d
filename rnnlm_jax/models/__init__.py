"""Loading, mixing, scoring, sampling and exporting models of any kind."""
