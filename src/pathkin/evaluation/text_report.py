"""Format a report as sentences and text tables, for the terminal and the HTML renderer."""

import math
import textwrap
from collections.abc import Mapping
from typing import Any, NamedTuple

import polars as pl

from pathkin.evaluation.holdout import MIN_REPEAT_SHARE, format_exclusion_counts
from pathkin.evaluation.metrics import METRICS
from pathkin.evaluation.protocol import OWN_LISTS
from pathkin.evaluation.report_data import ReportData

_LINE_WIDTH = 100
_MIN_RELIABLE_USER_COUNT = 30
_TIE_WARNING_THRESHOLD = 0.2


class ReportTable(NamedTuple):
    title: str
    rows: list[list[str]]  # The header first.


def format_headline(report: ReportData) -> str:
    """Return one sentence: the gain over the best simple baseline, or why there is none."""
    protocol = report.protocol
    if protocol["order_problem"]:
        return f"No winner can be named: {protocol['order_problem']}."
    gain_by_kind = {row["items"]: row for row in report.gains.to_dicts()}
    if not gain_by_kind:
        return "Only simple baselines were evaluated, so there is no gain over them to report."
    prefix_by_kind = {_get_main_kind(report): ""}
    if protocol["repeat_share"] >= MIN_REPEAT_SHARE:
        prefix_by_kind = {
            "all": f"with repeats ({protocol['repeat_share']:.0%} of targets), ",
            "new": "on items new to the user, ",
        }
    sentence = "; ".join(
        prefix + _format_gain(gain_by_kind[kind], protocol["k"])
        for kind, prefix in prefix_by_kind.items()
        if kind in gain_by_kind
    )
    return f"{sentence[0].upper()}{sentence[1:]}."


def _get_main_kind(report: ReportData) -> str:
    return "all" if report.protocol["repeats"] else "new"


def _format_gain(gain: Mapping[str, Any], k: int) -> str:
    baseline = f"the best simple baseline ({gain['baseline']})"
    if gain["delay"] == "current":
        baseline += f" on the first {gain['queries']:,} queries, before it goes stale,"
    ratio = f", {gain['gain'] / gain['baseline_ndcg']:+.0%}" if gain["baseline_ndcg"] else ""
    estimate = (
        f"{gain['gain']:+.4f} NDCG@{k}{ratio} "
        f"(95% interval {gain['gain_low']:+.4f} to {gain['gain_high']:+.4f})"
    )
    if gain["gain_low"] > 0:
        return f"the gain of {gain['method']} over {baseline} is {estimate}"
    subject = "significant gain" if gain["gain"] > 0 else "gain"
    return (
        f"there is no {subject} over {baseline.removesuffix(',')}: "
        f"{gain['method']} differs by {estimate}"
    )


def format_summary(report: ReportData) -> str:
    protocol = report.protocol
    return (
        f"{protocol['description']} Fitted on {protocol['train_events']:,} events of "
        f"{protocol['train_items']:,} items. Scored on {protocol['queries']:,} queries from "
        f"{protocol['users']:,} users or sessions, with 95% confidence intervals in brackets."
    )


def format_comparison(report: ReportData) -> str:
    """Name the best method, and state whether its lead is statistically significant."""
    best, *others = report.metrics.sort("ndcg", descending=True, maintain_order=True).to_dicts()
    if report.protocol["order_problem"]:
        return ""
    if not best["ndcg"]:
        return "No method found any target."
    prefix = f"Best by NDCG: {best['method']}"
    if "current" in report.gains.filter(items=_get_main_kind(report))["delay"]:
        prefix += " (all queries, with stale baselines)"
    if tied_methods := [row["method"] for row in others if row["gap_high"] >= 0]:
        return f"{prefix}, but its lead is not significant over {' or '.join(tied_methods)}."
    second = others[0]
    return (
        f"{prefix}, ahead of {second['method']} by {-second['gap']:.4f} "
        f"({-second['gap_high']:.4f}-{-second['gap_low']:.4f})."
    )


def format_notes(report: ReportData) -> list[str]:
    protocol = report.protocol
    notes = [f"Left out: {text}." for text in format_exclusion_counts(protocol["left_out"])]
    if protocol["left_out"]["low_rating"]:
        threshold = protocol["min_rating"]
        notes[-1] += " Low is 0." if threshold == math.ulp(0.0) else f" Low is below {threshold:g}."
    if notes:
        notes.insert(0, f"{protocol['test_events']:,} events were held out.")
    notes.append(
        "Every method, baselines included, has the same information: the training events, and the "
        + ("query's time." if "lists" in protocol else "query's time and history.")
        + " None is refreshed with other users' held-out events."
    )
    if protocol["current_seconds"] is not None:
        notes.append(
            f"Current queries are within {protocol['current_seconds'] / 3600:,.1f} hours of the "
            "newest training event. Later ones favour methods that do not depend on trends."
        )
    if "lists" in protocol:
        notes.append(
            f"'{OWN_LISTS}' is your own table, which has a list for "
            f"{protocol['lists']['query_share']:.0%} of the queries; the others score 0. "
            "Its score is valid only if it was made without the held-out events."
        )
    if protocol["queries"] < protocol["possible_queries"]:
        notes.append(
            f"The queries are a random sample of {protocol['possible_queries']:,}, with seed "
            f"{protocol['seed']}. max_queries (--max-queries) sets its size."
        )
    if protocol["equal_time_share"] > _TIE_WARNING_THRESHOLD:
        notes.append(
            f"{protocol['equal_time_share']:.0%} of targets have the same time as the previous "
            "event, and were predicted from it. If such events are simultaneous, set "
            "ties='basket' (--ties basket)."
        )
    if protocol["users"] < _MIN_RELIABLE_USER_COUNT:
        notes.append("With so few users or sessions, the intervals are approximate.")
    return notes


def build_tables(report: ReportData) -> dict[str, ReportTable]:
    k = report.protocol["k"]
    rows = [["method", *(f"{name}@{k}" for name in METRICS.values()), "coverage", "diversity"]]
    for row in report.metrics.to_dicts():
        estimates = (_format_estimate(row, metric) for metric in METRICS)
        rows.append(
            [row["method"], *estimates, f"{row['coverage']:.1%}", _format_cell(row["diversity"])]
        )
    is_new_only = not report.protocol["repeats"] and report.protocol["repeat_share"] > 0
    tables = {
        "metrics": ReportTable("Items new to the user" if is_new_only else "All queries", rows),
        "repeat": ReportTable(
            f"NDCG@{k} on repeat and new items", _pivot_ndcg_by_method(report.by_repeat)
        ),
        "target": ReportTable(
            f"NDCG@{k} by popularity of the target", _pivot_ndcg_by_method(report.by_target)
        ),
        "history": ReportTable(
            f"NDCG@{k} by events in the history", _pivot_ndcg_by_method(report.by_history)
        ),
    }
    if report.protocol["current_seconds"] is not None:
        tables["delay"] = ReportTable(
            f"NDCG@{k} by delay since the fit", _pivot_ndcg_by_method(report.by_delay)
        )
    if report.cold is not None:
        cold_rows = report.cold.select(pl.lit("cold").alias("target"), pl.all())
        tables["cold"] = ReportTable(
            f"NDCG@{k} on catalog items without training events", _pivot_ndcg_by_method(cold_rows)
        )
    if report.rule_costs is not None:
        tables["rule_costs"] = ReportTable(
            f"Without and with the rules ({', '.join(report.protocol['rules'])})",
            _format_rule_costs(report.rule_costs, k),
        )
    if (frame := report.neighbours) is not None:
        cells = [[_format_cell(value) for value in row] for row in frame.rows()]
        tables["neighbours"] = ReportTable("Similar users", [frame.columns, *cells])
    return tables


def _format_rule_costs(frame: pl.DataFrame, k: int) -> list[list[str]]:
    headings = {"ndcg": f"NDCG@{k}", "diversity": "diversity", "cold_ndcg": "cold NDCG"}
    names = [name for name in headings if name in frame]
    rows = [["method", "change in NDCG", *map(headings.__getitem__, names)]]
    for row in frame.to_dicts():
        change = f"{row['change']:+.4f} ({row['change_low']:+.4f} to {row['change_high']:+.4f})"
        pairs = (
            f"{_format_cell(row[f'plain_{name}'])} > {_format_cell(row[name])}" for name in names
        )
        rows.append([row["method"], change, *pairs])
    return rows


def format_report(report: ReportData) -> str:
    overall, *others = (_format_table(table) for table in build_tables(report).values())
    notes = "\n".join(_wrap_text(note, "  ") for note in format_notes(report))
    summary, comparison = _wrap_text(format_summary(report)), _wrap_text(format_comparison(report))
    headline = _wrap_text(format_headline(report))
    return "\n\n".join(filter(None, [headline, summary, overall, comparison, *others, notes]))


def _wrap_text(text: str, indent: str = "") -> str:
    return textwrap.fill(text, _LINE_WIDTH, subsequent_indent=indent, break_on_hyphens=False)


def _format_estimate(row: Mapping[str, Any], name: str) -> str:
    return f"{row[name]:.4f} ({row[f'{name}_low']:.4f}-{row[f'{name}_high']:.4f})"


def _format_cell(value: object) -> str:
    return f"{value:.4f}" if isinstance(value, float) else "-" if value is None else str(value)


def _pivot_ndcg_by_method(frame: pl.DataFrame) -> list[list[str]]:
    """Pivot a sliced frame's NDCG to a row per group and a column per method."""
    slice_name = frame.columns[0]
    rows = [[slice_name, "queries", *frame["method"].unique(maintain_order=True)]]
    for group in frame.partition_by(slice_name, maintain_order=True):
        rows.append(
            [group[slice_name][0], f"{group['queries'][0]:,}", *map(_format_cell, group["ndcg"])]
        )
    return rows


def _format_table(table: ReportTable) -> str:
    label_width, *widths = (max(map(len, column)) for column in zip(*table.rows, strict=True))
    lines = (
        "  ".join([row[0].ljust(label_width), *map(str.rjust, row[1:], widths, strict=True)])
        for row in table.rows
    )
    return "\n  ".join([table.title, *lines])
