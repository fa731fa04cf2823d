"""The pipeline from parallel text to a report."""
