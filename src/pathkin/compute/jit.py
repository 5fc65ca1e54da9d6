"""Decorators that compile kernels. Numba is imported at the first kernel call."""

import functools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, cast

lazy from pathkin.compute.numba_compat import create_dispatcher, get_numba_type

_MAX_INTERPRETED_ITERATIONS = 400_000
_IMPORT_TIME_NS = time.time_ns()  # No kernel is defined earlier.

_is_interpreted = ContextVar("is_interpreted", default=False)
_is_single_query = False
_lock = threading.RLock()


class _LazyKernel:
    """A proxy for a Numba dispatcher, callable from Python and from other kernels."""

    def __init__(self, function: Callable[..., Any], *, is_inline: bool) -> None:
        functools.update_wrapper(self, function)
        self.is_inline = is_inline
        self._function = function
        self._dispatcher: Any = None

    def __call__(self, *args: Any) -> Any:
        if self._dispatcher is not None and not _is_interpreted.get():
            return self._dispatcher(*args)
        return (self._function if _is_interpreted.get() else self.dispatcher)(*args)

    @property
    def dispatcher(self) -> Any:
        with _lock:
            if self._dispatcher is None:
                self._dispatcher = create_dispatcher(
                    self._function, is_inline=self.is_inline, import_time_ns=_IMPORT_TIME_NS
                )
            return self._dispatcher

    @property
    def _numba_type_(self) -> Any:
        return get_numba_type(self.dispatcher)

    def __reduce__(self) -> str:
        return self._function.__name__  # Dask workers import the kernel by name.


def compile_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a serial function that fills the arrays passed to it. Arguments are positional.

    It cannot allocate or return arrays, so slices and calls need no reference counting.
    """
    return cast(F, _LazyKernel(function, is_inline=False))


def compile_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a function into the kernels that call it. Python code cannot call it."""
    return cast(F, _LazyKernel(function, is_inline=True))


def expect_one_query(expected: bool = True) -> None:
    """Declare that this process runs one query, so Numba's import may outlast the query."""
    global _is_single_query
    _is_single_query = expected


def interpret_small_query(estimate_iterations: Callable[[], int]) -> AbstractContextManager[None]:
    """Run kernels as plain Python if they would finish before Numba is imported."""
    is_small = _is_single_query and estimate_iterations() < _MAX_INTERPRETED_ITERATIONS
    return _interpret_kernels() if is_small else nullcontext()


@contextmanager
def _interpret_kernels() -> Iterator[None]:
    token = _is_interpreted.set(True)
    try:
        yield
    finally:
        _is_interpreted.reset(token)
