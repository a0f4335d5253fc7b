"""The ways to drive a session. Each sends operations and folds events."""
