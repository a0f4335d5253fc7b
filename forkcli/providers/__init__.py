"""Talking to models. Start with `provider`, the interface that each protocol implements."""
