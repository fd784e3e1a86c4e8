"""Models of a plant that are fitted to its log, and simulate it."""
