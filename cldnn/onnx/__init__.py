"""Turns ONNX models into topologies. Only `cldnn.onnx.backend` is public."""
