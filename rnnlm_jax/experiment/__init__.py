"""What spans many runs: the translation experiment, sweeps and their reports."""
