"""Confinement where bubblewrap is missing or forbidden. It needs no namespace and no privilege."""
