"""The jitted training step: batches, gradients and updates."""
