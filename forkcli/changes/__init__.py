"""Reading saved sessions for what they did to the files."""
