"""The input of the text and HTML renderers."""

from dataclasses import dataclass
from typing import Any

import polars as pl


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class ReportData:
    """The rendered fields of a `Report`, which documents them."""

    metrics: pl.DataFrame
    by_target: pl.DataFrame
    by_history: pl.DataFrame
    by_repeat: pl.DataFrame
    by_delay: pl.DataFrame
    gains: pl.DataFrame
    cold: pl.DataFrame | None
    rule_costs: pl.DataFrame | None
    neighbours: pl.DataFrame | None
    protocol: dict[str, Any]
    model: dict[str, Any]
