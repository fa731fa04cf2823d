"""How the vocabulary tables are shared among devices."""
