"""How a session looks: events folded into rows of text."""
