"""Named arrays with JSON metadata: the representation of every section of a model."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from pathkin.compute.arrays import Array


class ArrayBundle:
    """Subclasses annotate their arrays as attributes; each is loaded on first access.

    Fitted and loaded bundles thus share a class, and a query verifies only the arrays it reads.
    """

    def __init__(
        self, arrays: Mapping[str, Array], metadata: Mapping[str, Any] | None = None
    ) -> None:
        self.arrays = arrays
        self.metadata = dict(metadata or {})

    @classmethod
    def is_compatible(cls, metadata: Mapping[str, Any]) -> bool:
        """Whether this class can use a saved derived section. If not, the section is rebuilt."""
        return True

    def to_arrays(self) -> Mapping[str, Array]:
        """Return all arrays to save, by name."""
        return self.arrays

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Array:
            if name not in self.__dict__.get("arrays", ()):
                raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
            self.__dict__[name] = array = self.arrays[name]
            return array


class PrefixedArrays(Mapping[str, Array]):
    """The arrays whose names start with `name` and a dot, without that prefix."""

    def __init__(self, arrays: Mapping[str, Array], name: str) -> None:
        self._arrays = arrays
        self._prefix = f"{name}."

    def __getitem__(self, name: str) -> Array:
        return self._arrays[self._prefix + name]

    def __contains__(self, name: object) -> bool:
        return f"{self._prefix}{name}" in self._arrays

    def __iter__(self) -> Iterator[str]:
        prefix_length = len(self._prefix)
        return (name[prefix_length:] for name in self._arrays if name.startswith(self._prefix))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def prefix_array_names(name: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Prefix the array names with `name`. `PrefixedArrays` is the inverse."""
    return {f"{name}.{key}": array for key, array in arrays.items()}
