"""Bar charts as inline SVG. html_report.css sets their colours."""

from collections.abc import Iterable
from html import escape

import polars as pl

_CHART_WIDTH, _LABEL_WIDTH, _VALUE_WIDTH = 320, 64, 52
_ROW_HEIGHT, _BAR_HEIGHT = 26, 16


def render_bar_chart(title: str, frame: pl.DataFrame, metric: str, axis_max: float) -> str:
    """Draw a bar per method, on an axis from 0 to `axis_max`, with its interval if any."""
    scale = (_CHART_WIDTH - _LABEL_WIDTH - _VALUE_WIDTH) / (axis_max or 1)
    height = _ROW_HEIGHT * frame.height
    elements = [f'<path class="axis" d="M{_LABEL_WIDTH} 0V{height}"/>']
    for row_index, row in enumerate(frame.to_dicts()):
        method = escape(row["method"])
        value = row[metric]
        y = _ROW_HEIGHT * (row_index + 0.5)
        low, high = (
            _LABEL_WIDTH + row.get(f"{metric}_{end}", value) * scale for end in ("low", "high")
        )
        elements += [
            f'<text x="{_LABEL_WIDTH - 6}" y="{y}" text-anchor="end">{method}</text>',
            f'<rect class="{method}" x="{_LABEL_WIDTH}" y="{y - _BAR_HEIGHT / 2}" '
            f'width="{value * scale:.1f}" height="{_BAR_HEIGHT}"/>',
            f'<text x="{high + 6:.1f}" y="{y}">{value:.4f}</text>',
        ]
        if high > low:
            whisker = f"M{low:.1f} {y - 4}v8m0 -4H{high:.1f}m0 -4v8"
            elements.append(f'<path class="interval" d="{whisker}"/>')
    return (
        f"<figure><figcaption>{escape(title)}</figcaption>"
        f'<svg viewBox="0 0 {_CHART_WIDTH} {height}" role="img" aria-label="{escape(title)}">'
        f"{''.join(elements)}</svg></figure>"
    )


def render_group_charts(frame: pl.DataFrame) -> str:
    """Draw a sliced frame's NDCG: a chart per group, all on one scale."""
    slice_name, axis_max = frame.columns[0], max(frame["ndcg_high"])
    return render_chart_row(
        render_bar_chart(f"{slice_name}: {group[slice_name][0]}", group, "ndcg", axis_max)
        for group in frame.partition_by(slice_name, maintain_order=True)
    )


def render_chart_row(charts: Iterable[str]) -> str:
    return f'<div class="charts">{"".join(charts)}</div>'
