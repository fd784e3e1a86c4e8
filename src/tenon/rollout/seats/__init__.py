"""Who plays each agent. A Gymnasium environment has one seat, and a game any number."""
