"""Acts on the observations that a user passes to `act`, `predict`, `inspect` and `explore`."""
