import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The first call of a kernel compiles it, so there is no deadline.
settings.register_profile(
    "pathkin",
    deadline=None,
    derandomize=True,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("pathkin")


@pytest.fixture(scope="session")
def data():
    """The directory of real datasets."""
    if "PATHKIN_DATA" not in os.environ:
        pytest.skip("needs real data: set PATHKIN_DATA (see CONTRIBUTING.md)")
    return Path(os.environ["PATHKIN_DATA"])


@pytest.fixture(scope="session")
def cases():
    """The directory of small input files."""
    return Path(__file__).parent / "cases"
