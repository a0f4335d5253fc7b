"""Talking to a model: requests, the prompt cache, retries and prices."""
