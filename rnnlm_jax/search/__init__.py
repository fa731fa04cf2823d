"""The beam search that decodes and rescores word graphs, and the N best paths of a graph."""
