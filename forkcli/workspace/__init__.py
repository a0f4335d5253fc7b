"""Where agents' files are: the user's folder, private copies, snapshots, and merges. Start at workspace.py."""
