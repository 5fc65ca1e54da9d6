"""Render a report as a self-contained HTML document or as a notebook fragment."""

import json
from html import escape
from importlib.resources import files
from pathlib import Path

from pathkin.errors import StoreError
from pathkin.evaluation import plots, text_report
from pathkin.evaluation.metrics import METRICS
from pathkin.evaluation.report_data import ReportData
from pathkin.store.atomic_write import write_atomically
from pathkin.store.output_paths import check_output_file, translate_write_errors
from pathkin.store.reader import StrPath

_CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_GLOSSARY = {
    "Query": "A user's events so far. Its target is what they did next.",
    "NDCG": "1 for a target at the top of the list, less further down, and 0 if it is missing.",
    "Hit rate": "The share of queries with a target in the list.",
    "MRR": "1 divided by the rank of the first target in the list, and 0 if there is none.",
    "Coverage": "The share of training items that appear in at least one list.",
    "Diversity": "1 less the mean similarity between two items of one list.",
    "Popular": "Among the fifth of items with the most training events. The others are rare.",
    "Simple baselines": "popular counts all events, trending counts recent ones, and frequent "
    "counts the user's own.",
    "Intervals": "Whiskers and brackets are 95% confidence intervals over users or sessions.",
}


def render_document(report: ReportData, title: str) -> str:
    style = files("pathkin.evaluation").joinpath("html_report.css").read_text("utf-8")
    frame = report.metrics
    overall = [
        plots.render_bar_chart(
            f"{name}@{report.protocol['k']}", frame, metric, max(frame[f"{metric}_high"])
        )
        for metric, name in METRICS.items()
    ]
    charts = {
        "metrics": plots.render_chart_row(
            [*overall, plots.render_bar_chart("coverage", frame, "coverage", 1)]
        ),
        "repeat": plots.render_group_charts(report.by_repeat),
        "delay": plots.render_group_charts(report.by_delay),
        "target": plots.render_group_charts(report.by_target),
        "history": plots.render_group_charts(report.by_history),
    }
    sections = (
        f"<h2>{escape(table.title)}</h2>{_render_table(table)}{charts.get(name, '')}"
        for name, table in text_report.build_tables(report).items()
    )
    terms = "".join(f"<dt>{term}</dt><dd>{escape(text)}</dd>" for term, text in _GLOSSARY.items())
    settings = json.dumps({"protocol": report.protocol, "model": report.model}, indent=2)
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            '<link rel="icon" href="data:,">',
            f"<title>{escape(title)}</title><style>{style}</style></head><body>",
            f"<h1>{escape(title)}</h1>{_render_summary(report)}{_render_notes(report)}",
            *sections,
            f"<h2>Terms</h2><dl>{terms}</dl>",
            f"<details><summary>Settings</summary><pre>{escape(settings)}</pre></details>",
            "</body></html>\n",
        ]
    )


def render_fragment(report: ReportData) -> str:
    """Return the tables without a style sheet, which would leak into the rest of a notebook."""
    tables = text_report.build_tables(report).values()
    sections = "".join(f"<h4>{escape(table.title)}</h4>{_render_table(table)}" for table in tables)
    return f"<div>{_render_summary(report)}{sections}{_render_notes(report)}</div>"


def write_html_file(path: StrPath, html: str) -> None:
    validate_report_path(path)
    with write_atomically(path) as temporary_path, translate_write_errors(path):
        # The title can contain a file name that is not valid Unicode.
        temporary_path.write_bytes(html.encode(errors="replace"))


def validate_report_path(path: StrPath) -> None:
    """Raise `StoreError` for an invalid report path, so callers can fail before evaluating."""
    # The suffix check prevents a mistyped path from overwriting the input log.
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise StoreError(f"The report is an HTML file, but its path is {path}. End it in .html.")
    check_output_file(path)


def _render_summary(report: ReportData) -> str:
    headline = escape(text_report.format_headline(report))
    summary = f"{text_report.format_summary(report)} {text_report.format_comparison(report)}"
    return f"<p><strong>{headline}</strong></p><p>{escape(summary.strip())}</p>"


def _render_notes(report: ReportData) -> str:
    items = "".join(f"<li>{escape(note)}</li>" for note in text_report.format_notes(report))
    return f"<ul>{items}</ul>"


def _render_table(table: text_report.ReportTable) -> str:
    def render_row(cells: list[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    header, *rows = table.rows
    body = "".join(render_row(row, "td") for row in rows)
    return (
        # An inline style, so that the table also scrolls in a notebook.
        f'<div style="overflow-x: auto" tabindex="0" role="region" '
        f'aria-label="{escape(table.title)}"><table><thead>{render_row(header, "th")}</thead>'
        f"<tbody>{body}</tbody></table></div>"
    )
