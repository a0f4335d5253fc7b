"""What a slot of the KV cache, or a file saved from one, holds, and what that is worth to a prompt."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.int64]

FEW = 8  # a shorter run of tokens is shared by chance, and is not worth any trouble


def as_tokens(values: Iterable[int] = ()) -> Tokens:
    return np.fromiter(values, np.int64)


def common(a: Tokens, b: Tokens) -> int:
    """The length of the prefix that two sequences share."""
    length = min(len(a), len(b))
    differences = np.flatnonzero(a[:length] != b[:length])
    return int(differences[0]) if len(differences) else length


@dataclass(frozen=True, eq=False)
class State:
    """A prompt and its reply, evaluated. The server does not tell a reply's tokens, only how many they are."""

    prompt: Tokens = field(default_factory=as_tokens)
    reply: int = 0
    awaited: bool = False  # a request is expected to go on from here

    @property
    def size(self) -> int:
        return len(self.prompt) + self.reply

    def leads_to(self, tokens: Tokens) -> bool:
        return 0 < len(self.prompt) == common(self.prompt, tokens)

    def spares(self, tokens: Tokens) -> int:
        """How many of these tokens need not be evaluated, if those that go on from the prompt repeat the reply."""
        return min(self.size, len(tokens)) if self.leads_to(tokens) else common(self.prompt, tokens)


def most_spared(tokens: Tokens, states: Iterable[State]) -> int:
    return max((state.spares(tokens) for state in states), default=0)
