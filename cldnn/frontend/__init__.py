"""A topology before its shapes are known. `onnx/` gives one too."""
