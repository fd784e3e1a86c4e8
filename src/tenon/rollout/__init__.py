"""Playing policies in environments: to collect, to evaluate and to record."""
