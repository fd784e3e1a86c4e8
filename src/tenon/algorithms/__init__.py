"""The algorithms, one file each. A file has the name of the algorithm's settings."""
