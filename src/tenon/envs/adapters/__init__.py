"""Other libraries' interfaces as Gymnasium's. Each is known by its shape, and none is imported."""
