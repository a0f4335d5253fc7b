"""MCP servers. One connection to each serves the whole tree, and a server's failure costs only a warning."""
