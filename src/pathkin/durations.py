"""Parsing of duration options."""

import math
import re
from datetime import timedelta
from numbers import Real

from pathkin.errors import ConfigError

Duration = str | float | timedelta

_SECONDS_PER_UNIT = {
    name: seconds
    for names, seconds in [
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hour hours", 3600),
        ("d day days", 86_400),
        ("w week weeks", 604_800),
    ]
    for name in names.split()
}
_TERM_PATTERN = r"(\d+\.?\d*)\s*([a-z]*)\s*"


def parse_duration_ns(name: str, value: Duration) -> int:
    """Convert "30m", "1h 30m", a `timedelta` or a number of seconds to nanoseconds."""
    seconds = math.nan
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif hasattr(value, "astype") and value.dtype.kind == "m":  # type: ignore[union-attr]
        pass  # Reject NumPy's timedelta64, which is a `Real` in an arbitrary unit.
    elif isinstance(value, Real) and not isinstance(value, bool):
        seconds = float(value)
    elif isinstance(value, str) and not re.sub(_TERM_PATTERN, "", text := value.strip().lower()):
        terms = re.findall(_TERM_PATTERN, text)
        seconds = sum(
            float(amount) * _SECONDS_PER_UNIT.get(unit or "s", math.nan) for amount, unit in terms
        )
    if not 1e-9 <= seconds < 9e9:
        raise ConfigError(
            f"{name} must be a positive duration such as '30m', '12h' or '7d' "
            f"(units: ms, s, m, h, d, w; a bare number is seconds), got {value!r}."
        )
    return round(seconds * 1e9)
