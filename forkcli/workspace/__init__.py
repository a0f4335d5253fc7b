"""Where agents' files are: the user's folder, private copies, snapshots, and the way back into a folder."""
