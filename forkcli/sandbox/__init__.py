"""Running commands, and confining them."""
