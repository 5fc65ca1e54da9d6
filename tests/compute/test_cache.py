"""The kernel cache, tested on a small package with one process per run."""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import pathkin
from pathkin.compute.source_digest import find_source_files

SOURCES = {
    "__init__.py": "",
    "constants.py": "OFFSET = 100\n",
    "unrelated.py": "VALUE = 1\n",
    "callee.py": """
from typing import NamedTuple

from pathkin.compute.jit import compile_inline
from sample.constants import OFFSET

class Operands(NamedTuple):
    value: int

@compile_inline
def transform_value(value):
    return 2 * value + OFFSET
""",
    "kernel.py": """
from pathkin.compute.jit import compile_kernel
from pathkin.compute.simd import count_trailing_zeros
from sample import callee

@compile_kernel
def compute_result(operands):
    return callee.transform_value(count_trailing_zeros(operands.value))
""",
    "__main__.py": """
import json, sys

from sample.callee import Operands
from sample.kernel import compute_result

exec(sys.argv[1])
result = compute_result(Operands(8))
print(json.dumps([result, bool(compute_result.dispatcher.stats.cache_hits)]))
""",
}
HIT, MISS = True, False


@pytest.fixture
def package(tmp_path):
    directory = tmp_path / "sample"
    directory.mkdir()
    for name, source in SOURCES.items():
        (directory / name).write_text(source)
    return directory


def run_kernel(package, *, setup_code="", **environment):
    """Return the kernel's result, and whether it was loaded from the cache."""
    process = subprocess.run(
        # -B: Python's own cache misses an edit that keeps a file's size within one second.
        [sys.executable, "-B", "-m", package.name, setup_code],
        cwd=package.parent,
        env=os.environ | {"NUMBA_CACHE_DIR": str(package / "cache")} | environment,
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (0, "")
    return tuple(json.loads(process.stdout))


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_unchanged_dependencies_give_a_cache_hit(package):
    assert run_kernel(package) == (106, MISS)
    replace_text(package / "unrelated.py", "1", "2")
    (package / "callee.py").touch()
    assert run_kernel(package) == (106, HIT)


def test_changed_callee_or_constant_invalidates_the_cache(package):
    assert run_kernel(package) == (106, MISS)
    replace_text(package / "callee.py", "2 * value", "3 * value")
    assert run_kernel(package) == (109, MISS)
    replace_text(package / "constants.py", "100", "200")
    assert run_kernel(package) == (209, MISS)


def test_code_imported_before_an_upgrade_is_not_cached(package):
    upgrade_code = (
        "import pathlib, time; time.sleep(0.05); "  # File timestamps lag the clock by a tick.
        "pathlib.Path('sample/constants.py').write_text('OFFSET = 200')"
    )
    assert run_kernel(package, setup_code=upgrade_code) == (106, MISS)
    assert run_kernel(package) == (206, MISS)


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_empty_cache_file_is_replaced(package, pattern):
    run_kernel(package)
    (cache_file,) = package.rglob(pattern)
    cache_file.write_bytes(b"")
    assert run_kernel(package) == (106, MISS)
    assert run_kernel(package) == (106, HIT)


def test_index_with_a_renamed_named_tuple_is_a_cache_miss(package):
    run_kernel(package)
    for name in ("callee.py", "__main__.py"):
        replace_text(package / name, "Operands", "Arguments")
    assert run_kernel(package) == (106, MISS)


@pytest.mark.skipif(os.name != "posix", reason="needs RLIMIT_FSIZE")
def test_failed_cache_write_does_not_expose_stale_code(package):
    run_kernel(package)
    (index_file,), (data_file,) = package.rglob("*.nbi"), package.rglob("*.nbc")
    old_index, old_data = index_file.read_bytes(), data_file.read_bytes()
    replace_text(package / "constants.py", "100", "200")
    max_bytes = (len(old_index) + len(old_data)) // 2
    limit_code = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, [{max_bytes}] * 2)"
    assert run_kernel(package, setup_code=limit_code) == (206, MISS)
    # The new index now refers to the old data file.
    assert index_file.read_bytes() != old_index
    assert data_file.read_bytes() == old_data
    assert run_kernel(package) == (206, MISS)


def test_kernel_runs_with_numba_disable_jit(package):
    assert run_kernel(package, NUMBA_DISABLE_JIT="1") == (106, MISS)


def test_digest_follows_imports_from_another_package_into_pathkin(package, monkeypatch):
    monkeypatch.setitem(sys.modules, "sample", type("Package", (), {"__path__": [package]}))
    names = {path.name for path in find_source_files("sample.kernel")}
    assert names >= {"kernel.py", "callee.py", "constants.py", "simd.py", "emitter.py"}
    assert "unrelated.py" not in names


def iter_imported_names(tree, package_name):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package_name.rsplit(".", node.level - 1)[:1] if node.level else []
            module_name = ".".join(filter(None, [*parents, node.module]))
            yield module_name
            yield from (f"{module_name}.{alias.name}" for alias in node.names)


def test_digest_covers_every_import_of_every_kernel_module():
    root = Path(pathkin.__file__).parent
    name_by_path = {
        path: ".".join(path.relative_to(root.parent).with_suffix("").parts)
        for path in root.rglob("*.py")
    }
    path_by_name = {name.removesuffix(".__init__"): path for path, name in name_by_path.items()}
    del path_by_name["pathkin"]
    imports_by_path = {}
    for path, name in name_by_path.items():
        imported_names = iter_imported_names(ast.parse(path.read_bytes()), name.rpartition(".")[0])
        imports_by_path[path] = set(filter(None, map(path_by_name.get, imported_names)))
    kernel_modules = [
        name for name, path in path_by_name.items() if b"@compile_kernel" in path.read_bytes()
    ]
    assert len(kernel_modules) > 10
    for name in kernel_modules:
        actual = set(find_source_files(name))
        expected = {path_by_name[name]}.union(*(imports_by_path[path] for path in actual))
        assert actual == expected, name
