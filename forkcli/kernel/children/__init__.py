"""A child's life: its start, its stages, its check and its merge."""
