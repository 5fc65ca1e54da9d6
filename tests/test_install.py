"""The installed package runs outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SCRIPT = """
import pathkin, pathkin.datasets
events, items = pathkin.datasets.sample()
model = pathkin.fit(events, items=items, parts=["paths"])
print(pathkin.__file__, model.similar_items(model.search("future back")[0].id)[0].title)
"""


def run_pip(*arguments):
    command = [sys.executable, "-m", "pip", *arguments, "--no-deps", "--no-build-isolation", "-q"]
    subprocess.run(command, check=True)


@pytest.mark.parametrize("source_type", ["wheel", "git"])
def test_installed_package_runs(source_type, tmp_path):
    if source_type == "wheel":
        run_pip("wheel", ROOT, "-w", tmp_path)
        (source,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        source = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    site_directory = tmp_path / "site"
    run_pip("install", source, "--target", site_directory)
    for data_file in ("py.typed", "server/static/index.html"):
        assert (site_directory / "pathkin" / data_file).exists()

    def run_command(*command):
        env = os.environ | {"PYTHONPATH": str(site_directory)}
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True)

    output = run_command(sys.executable, "-c", SCRIPT)
    assert str(site_directory) in output
    assert "Back to the Future Part II " in output
    assert "similar" in run_command(site_directory / "bin" / "pathkin", "--help")
