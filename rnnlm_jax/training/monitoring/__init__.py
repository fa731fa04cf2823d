"""Progress lines, the metrics log and TensorBoard."""
