"""OpenAI's two protocols, Responses and Chat Completions, and every server that imitates them."""
