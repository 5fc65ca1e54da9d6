"""A digest of every source file that a module's kernels can depend on."""

import functools
import hashlib
import re
import sys
from pathlib import Path

# The names are parsed, not imported: `sys.modules` would depend on what has run so far. `ast` is
# too slow for every start, so tests/compute/test_cache.py checks this pattern against it.
_IMPORT_PATTERN = re.compile(rb"^ *(?:lazy )?from (\w[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@functools.cache
def compute_source_digest(module_name: str, import_time_ns: int) -> bytes | None:
    """Hash a module's source files, or return None if one changed after `import_time_ns`."""
    paths = find_source_files(module_name)
    if not paths or any(path.stat().st_ctime_ns > import_time_ns for path in paths):
        return None
    return hashlib.sha256(b"".join(_scan_source(path)[0] for path in paths)).digest()


def find_source_files(module_name: str) -> list[Path]:
    """Return the files of a module and of its transitive imports from its package and Pathkin.

    A top-level `__init__.py` is not followed: it re-exports the whole package.
    """
    packages = {module_name.partition(".")[0], "pathkin"}
    paths: set[Path] = set()
    pending = [module_name]
    while pending:
        name = pending.pop()
        package, _, submodule = name.partition(".")
        if package in packages and submodule:
            path = _find_module_file(package, submodule)
            if path and path not in paths:
                paths.add(path)
                pending += _scan_source(path)[1]
    return sorted(paths)


@functools.cache
def _find_module_file(package: str, submodule: str) -> Path | None:
    stem = Path(sys.modules[package].__path__[0], *submodule.split("."))
    return next(filter(Path.is_file, (stem / "__init__.py", stem.with_suffix(".py"))), None)


@functools.cache
def _scan_source(path: Path) -> tuple[bytes, list[str]]:
    """Return a file's digest and the names of the modules that it may import."""
    source = path.read_bytes()
    imported_names = []
    for module, members in _IMPORT_PATTERN.findall(source):
        # Any lower-case member may be a submodule.
        submodules = [module + b"." + member for member in re.findall(rb"\b[a-z_]\w*", members)]
        imported_names += [name.decode() for name in (module, *submodules)]
    return hashlib.sha256(source).digest(), imported_names
