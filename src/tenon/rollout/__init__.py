"""Steps players through environments, and collects their rollouts."""
