"""A cache of encoded response bodies, bounded in bytes."""

from collections import OrderedDict

type CacheKey = tuple[str, bytes]  # The request path and query string.
_ENTRY_OVERHEAD_BYTES = 320  # The Python objects of one entry.


class ResponseCache:
    """An LRU cache. It is not thread-safe: use it only on the event loop's thread."""

    def __init__(self, capacity_bytes: int) -> None:
        self._free_bytes = capacity_bytes
        self._max_entry_bytes = capacity_bytes // 16
        self._body_by_key: OrderedDict[CacheKey, bytes] = OrderedDict()

    def get_body(self, key: CacheKey) -> bytes | None:
        if (body := self._body_by_key.get(key)) is not None:
            self._body_by_key.move_to_end(key)
        return body

    def store_body(self, key: CacheKey, body: bytes) -> None:
        entry_bytes = _estimate_entry_bytes(key, body)
        if entry_bytes > self._max_entry_bytes or key in self._body_by_key:
            return
        self._body_by_key[key] = body
        self._free_bytes -= entry_bytes
        while self._free_bytes < 0:
            self._free_bytes += _estimate_entry_bytes(*self._body_by_key.popitem(last=False))


def _estimate_entry_bytes(key: CacheKey, body: bytes) -> int:
    return len(key[1]) + len(body) + _ENTRY_OVERHEAD_BYTES
