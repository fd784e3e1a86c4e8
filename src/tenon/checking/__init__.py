"""Finding what in an environment would spoil training, before any is done."""
