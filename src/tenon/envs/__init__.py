"""Creates, checks and steps environments, with one agent or several."""
