"""Steps parallel environments in other processes, on this machine or on a cluster."""
