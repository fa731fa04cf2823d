"""Tables and pages, and the report that compares runs."""
