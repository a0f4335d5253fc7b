"""Claude Code's format for hooks: how they are listed, what they are sent, and what they answer."""
