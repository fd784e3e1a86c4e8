"""The algorithms' updates. Each algorithm has one file, named after its settings class."""
