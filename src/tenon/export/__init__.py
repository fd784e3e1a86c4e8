"""A policy as an ONNX file, which runs without Tenon."""
