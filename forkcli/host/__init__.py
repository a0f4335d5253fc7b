"""This machine: the shell, approvals and workspaces."""
