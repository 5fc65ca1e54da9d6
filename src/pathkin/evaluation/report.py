"""The result of an evaluation."""

import json
from dataclasses import dataclass, fields
from typing import Any

import polars as pl

from pathkin.evaluation import html_report, text_report
from pathkin.evaluation.report_data import ReportData
from pathkin.store.reader import StrPath


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Report(ReportData):
    """What `evaluate` returns. Print it, or read its data frames.

    Each of `ndcg`, `hit_rate`, `mrr`, `gap` and `gain` comes with columns that end in `_low` and
    `_high`: its 95% confidence interval.

    Attributes:
        metrics: A row per method, with `ndcg`, `hit_rate`, `mrr`, `coverage` (the share of
            training items in any list), `filler` (the share of slots filled from popular items),
            `gap` (its NDCG minus the best method's) and `diversity` (within a list).
        by_target: A row per method and `target`: "popular", "rare" or "new".
        by_history: A row per method and length of `history`.
        by_repeat: A row per method and kind of `items`: "new" to the user, "repeat", and "all"
            where repeats are frequent or `repeats=True`. Each kind has its own lists.
        by_delay: A row per method and `delay` since the fit: "current" or "later".
        gains: A row per kind of `items`: the `gain` in NDCG of the best `method` over the best
            simple `baseline`. Empty if the order of the events is meaningless.
        cold: A row per method, on the targets that are in the catalog and not in the training
            events. None if there are none.
        rule_costs: With business rules, a row per method: the `change` in NDCG that they cause,
            and each figure without them in a column that starts with `plain_`.
        neighbours: The quality of similar users, with `neighbours=True`.
        protocol: The split, its sizes, and the count of excluded held-out events by reason.
        model: The `info()` of the model that was fitted on the training events.
        seconds: The duration of the "fit" and of each method's queries. It is the only
            nondeterministic field, so no output format includes it.
    """

    seconds: dict[str, float]

    @property
    def headline(self) -> str:
        """The opening sentence: the gain over the best simple baseline, or why there is none."""
        return text_report.format_headline(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the report as JSON-serializable values; a frame becomes a list of rows."""
        rows = {
            field.name: frame.fill_nan(None).to_dicts()
            for field in fields(self)
            if isinstance(frame := getattr(self, field.name), pl.DataFrame)
        }
        return {"headline": self.headline} | rows | {"protocol": self.protocol, "model": self.model}

    def to_json(self) -> str:
        """Return `to_dict()` as JSON text."""
        return json.dumps(self.to_dict(), indent=2)

    def to_html(self, *, title: str = "Evaluation") -> str:
        """Return a web page with tables and plots. It loads nothing and runs no script."""
        return html_report.render_document(self, title)

    def write_html(self, path: StrPath, *, title: str = "Evaluation") -> None:
        """Write `to_html()` to a file atomically.

        Raises:
            StoreError: `path` does not end in .html, or is not writable.
        """
        html_report.write_html_file(path, self.to_html(title=title))

    def __repr__(self) -> str:
        return text_report.format_report(self)

    def _repr_html_(self) -> str:
        return html_report.render_fragment(self)
