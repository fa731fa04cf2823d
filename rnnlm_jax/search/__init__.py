"""The beam search that decodes and that rescores graphs, and the best paths of what it finds."""
