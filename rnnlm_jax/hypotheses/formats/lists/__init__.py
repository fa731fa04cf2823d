"""A module for each format of N-best list. `list_reader.py` says what each must define."""
