"""How a download or a conversion reports its progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]  # a label, bytes done, bytes in all (0 if unknown)
