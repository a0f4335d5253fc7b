"""The commands. They import lazily, so that each pays only for what it uses."""
