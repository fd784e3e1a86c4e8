"""Simulators that follow the Functional Mock-up Interface. They run through FMPy."""
