"""A running session, reached from another process over a Unix socket."""
