"""Networks as ONNX graphs, with the interfaces that sherpa-onnx expects."""
