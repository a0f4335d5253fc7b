"""Runs with no prompt: progress on stderr, and answers or JSON on stdout."""
