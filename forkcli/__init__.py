"""forkagent: a terminal agent whose model can fork."""
