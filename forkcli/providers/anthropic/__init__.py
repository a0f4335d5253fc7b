"""The Messages protocol: Anthropic's API, and every server that imitates it."""
