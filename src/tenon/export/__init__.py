"""Exports a policy as an ONNX file or as C source, either of which runs without Tenon."""
