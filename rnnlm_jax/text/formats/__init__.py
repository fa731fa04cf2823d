"""The formats in which corpora are stored, each read as records with fields."""
