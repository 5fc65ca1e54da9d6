"""A saved section of derived arrays, which is rebuilt on first use if it is absent or outdated."""

import threading
from collections.abc import Callable

from pathkin import progress
from pathkin.store.array_bundle import ArrayBundle


class DerivedSection:
    """Thread-safe: concurrent callers wait for a single rebuild and share its result."""

    def __init__(self, name: str, saved_bundle: ArrayBundle | None) -> None:
        """`saved_bundle` is None if the section is absent or has an older version."""
        self._name = name
        self._bundle = saved_bundle
        self._lock = threading.Lock()

    def needs_rebuild(self, bundle_type: type[ArrayBundle]) -> bool:
        return self._bundle is None or not bundle_type.is_compatible(self._bundle.metadata)

    def get_or_rebuild(
        self, bundle_type: type[ArrayBundle], rebuild: Callable[[], ArrayBundle]
    ) -> ArrayBundle:
        """Return the saved bundle if `bundle_type` accepts it, or else the result of `rebuild`."""
        if self.needs_rebuild(bundle_type):  # Only a rebuild takes the lock.
            with self._lock:
                if self.needs_rebuild(bundle_type):
                    progress.log_note(
                        f"The saved section {self._name!r} is absent or outdated, and is being "
                        "rebuilt from the model's source data. Save the model again to make "
                        "this permanent."
                    )
                    self._bundle = rebuild()
        assert self._bundle is not None
        return self._bundle
