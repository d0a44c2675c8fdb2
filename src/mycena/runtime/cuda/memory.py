"""A pool of device memory.

A block returns to the pool while work that uses it may still be queued. That is safe because there is one
queue, and whatever uses the block next comes later on it. The pool is ours and not CUDA's so that dropping a
tensor calls nothing, and may happen on any thread or in the middle of capturing a graph; and so that a
repeated step gets the same addresses, which lets its graph be replayed.
"""

from __future__ import annotations

from mycena.runtime.cuda.driver import Driver

_SMALLEST = 512


class Block:
    __slots__ = ("address", "size", "_pool")

    def __init__(self, pool: Pool, address: int, size: int) -> None:
        self.address, self.size, self._pool = address, size, pool

    def __del__(self) -> None:
        self._pool.used -= self.size
        self._pool.idle.setdefault(self.size, []).append(self.address)


class Pool:
    """`take` and `release_idle` need the device's lock. The totals are in bytes."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self.idle: dict[int, list[int]] = {}
        self.used = self.reserved = self.most_used = self.most_reserved = 0

    def take(self, wanted: int) -> Block:
        grain = max(_SMALLEST, 1 << wanted.bit_length() >> 4)
        size = -(-wanted // grain) * grain or _SMALLEST
        free = self.idle.get(size)
        block = Block(self, free.pop() if free else self._allocate(size), size)
        self.used += size
        if self.used > self.most_used:
            self.most_used = self.used
        return block

    def _allocate(self, size: int) -> int:
        total = self._driver.description.memory_bytes
        for _ in range(2 if size <= total else 0):
            try:
                address = self._driver.allocate(size)
            except MemoryError:
                self.release_idle()
            else:
                self.reserved += size
                self.most_reserved = max(self.most_reserved, self.reserved)
                return address
        raise MemoryError(
            f"Cannot allocate {size / 2**30:.3g} GiB on the GPU. It has {total / 2**30:.3g} GiB, of which "
            f"this process's tensors take {self.used / 2**30:.3g} GiB."
        )

    def release_idle(self) -> None:
        self._driver.synchronize()
        for size, addresses in list(self.idle.items()):
            while addresses:
                self._driver.free(addresses.pop())
                self.reserved -= size
