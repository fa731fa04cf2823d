"""A sweep's jobs, and their share of the accelerators."""
