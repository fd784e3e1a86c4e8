"""Steps multi-agent environments with PettingZoo's interfaces, without importing PettingZoo."""
