"""Having several agents and rules play the same episodes."""
