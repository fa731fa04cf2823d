"""`bench`: measuring the training step, or compiling it for a GPU that is not there."""
