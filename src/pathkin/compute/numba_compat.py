"""Every use of Numba's private APIs. `pyproject.toml` caps Numba at the tested minor release."""

from annotationlib import Format, get_annotations
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import numba
from numba.core import caching, cgutils, event, registry, types
from numba.extending import intrinsic

from pathkin import progress
from pathkin.compute.source_digest import compute_source_digest

__all__ = [
    "cgutils",
    "create_dispatcher",
    "get_compilation_target",
    "get_numba_type",
    "register_intrinsic",
    "types",
]


class _TolerantCacheFile(caching.IndexDataCacheFile):  # type: ignore[misc]
    def _load_index(self) -> Any:
        # Unpickling raises almost any error for a truncated file, or a class that was renamed.
        with suppress(Exception):
            return super()._load_index()
        return {}


class _SourceKeyedCache(caching.FunctionCache):  # type: ignore[misc]
    """Numba's own cache checks only the kernel's file, and misses a change to a callee's."""

    def __init__(self, function: Callable[..., Any], stamp: bytes) -> None:
        super().__init__(function)
        self._cache_file = _TolerantCacheFile(self._cache_path, self._impl.filename_base, stamp)
        self._stamp = stamp

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        target_context.refresh()
        with suppress(Exception):  # A damaged entry is a cache miss.
            key = self._index_key(signature, target_context.codegen())
            entry_key, payload = self._cache_file.load(key)
            if entry_key == (self._stamp, key):
                return self._impl.rebuild(target_context, payload)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        # Numba writes the index before the data file, and reuses file names. An entry holds its
        # own key, so that a failed write or a concurrent writer cannot expose another's code.
        if self._impl.check_cachable(result):
            key = self._index_key(signature, result.codegen)
            with suppress(OSError):
                self._impl.locator.ensure_cache_path()
                self._cache_file.save(key, ((self._stamp, key), self._impl.reduce(result)))


def create_dispatcher(function: Callable[..., Any], *, is_inline: bool, import_time_ns: int) -> Any:
    """Return a dispatcher without reference counting.

    Inline functions are not cached. Nor is a function whose sources changed after `import_time_ns`:
    the cache would store the imported code under the new sources' digest.
    """
    options: dict[str, Any] = {"nopython": True, "error_model": "numpy", "_nrt": False}
    if is_inline:
        options |= {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    else:
        options["nogil"] = True
    # `numba.njit` would obey NUMBA_DISABLE_JIT, but kernels with intrinsics must be compiled.
    dispatcher = registry.CPUDispatcher(function, targetoptions=options)
    if not is_inline and (stamp := compute_source_digest(function.__module__, import_time_ns)):
        with suppress(RuntimeError):  # No cache directory is writable: compile in every process.
            dispatcher._cache = _SourceKeyedCache(function, stamp)
    # Numba would also compile a callee for the literal type of each constant argument.
    get_template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda argument_types, keywords: get_template(
        [types.misc.unliteral(argument_type) for argument_type in argument_types], keywords
    )
    return dispatcher


def get_numba_type(dispatcher: Any) -> Any:
    """Return the value for a `_numba_type_` attribute, which lets a kernel call a proxy object."""
    return numba.typeof(dispatcher)


def register_intrinsic(code_generator: Callable[..., Any], emitter_class: Any) -> tuple[Any, Any]:
    """Return a Numba intrinsic that runs `code_generator(emitter, *arguments)`, and its type."""
    has_result = get_annotations(code_generator, format=Format.STRING)["return"] != "None"

    def resolve_signature(_: Any, *argument_types: Any) -> Any:
        def generate_code(context: Any, builder: Any, _: Any, packed: Any) -> Any:
            emitter = emitter_class(context, builder)
            arguments = cgutils.unpack_tuple(builder, packed[0])
            result = code_generator(
                emitter, *map(emitter.wrap_argument, argument_types, arguments, strict=False)
            )
            return result.llvm_value if has_result else context.get_dummy_value()

        result_type = argument_types[0] if has_result else types.none
        return result_type(types.containers.StarArgTuple.from_types(argument_types)), generate_code

    resolve_signature.__name__ = code_generator.__name__
    definition = intrinsic(resolve_signature)
    typing_context = registry.cpu_target.typing_context
    typing_context.refresh()
    return definition, typing_context.resolve_value_type(definition)


def get_compilation_target() -> tuple[str, list[str]]:
    """Return the LLVM target triple and its feature flags."""
    triple, _, features = registry.cpu_target.target_context.codegen().magic_tuple()
    return triple, features.split(",")


class _CompilationListener(event.Listener):  # type: ignore[misc]
    """Reports one progress stage per outermost compilation. Numba's lock serializes the calls."""

    depth = 0
    stage = ExitStack()

    def on_start(self, _: Any) -> None:
        if self.depth == 0:
            self.stage.enter_context(progress.track_stage(progress.COMPILING_LABEL))
        self.depth += 1

    def on_end(self, _: Any) -> None:
        self.depth -= 1
        if self.depth == 0:
            self.stage.close()


event.register("numba:compile", _CompilationListener())
