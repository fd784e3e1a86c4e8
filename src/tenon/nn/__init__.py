"""The building blocks of networks: layers, encoders, memory, value heads and the optimizer."""
