"""The process manager: the loop, the process table, messages and limits."""
