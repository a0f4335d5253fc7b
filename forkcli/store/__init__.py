"""Session files: reading, appending, finding and branching."""
