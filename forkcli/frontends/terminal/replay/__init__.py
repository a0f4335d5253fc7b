"""The player for saved sessions."""
