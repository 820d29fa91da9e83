"""An image's own random numbers, so that they do not depend on the rest of its batch."""

from __future__ import annotations

import hashlib
import math
import random
import statistics
import struct

_EIGHT_WORDS = struct.Struct("<8Q")
_NORMAL = statistics.NormalDist()


class Draws:
    """A chain of hashes. An image needs so few numbers that seeding `random` would cost more."""

    __slots__ = ("_digest", "_words")

    def __init__(self, seed: int) -> None:
        self._digest = seed.to_bytes(8, "little")
        self._words: list[int] = []

    def bits(self) -> int:
        """53 of them, which a float holds."""
        if not self._words:
            self._digest = hashlib.blake2b(self._digest).digest()
            self._words += _EIGHT_WORDS.unpack(self._digest)
        return self._words.pop() >> 11

    def random(self) -> float:
        return self.bits() * 2.0**-53

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self.bits() * 2.0**-53

    def log_uniform(self, low: float, high: float) -> float:
        return low * math.pow(high / low, self.random())

    def whole(self, low: int, high: int) -> int:
        """Both ends are included."""
        return low + ((high - low + 1) * self.bits() >> 53)

    def sign(self) -> int:
        return self.bits() % 2 * 2 - 1

    def order(self, count: int) -> list[int]:
        return sorted(range(count), key=lambda _: self.bits())

    def noise_seed(self) -> int:
        return self.bits()

    def normal(self) -> float:
        return _NORMAL.inv_cdf((self.bits() | 1) * 2.0**-53)

    def dirichlet(self, alpha: float, count: int) -> list[float]:
        gamma = random.Random(self.bits()).gammavariate
        shares = [max(gamma(alpha, 1), 1e-300) for _ in range(count)]
        return [share / sum(shares) for share in shares]
