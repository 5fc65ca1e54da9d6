"""A validated event table: one row per event, in input order."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pathkin.events.schema import ReadSchema

# Not a lazy import: `dataclass` would resolve it through the annotation of `frame`.
if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, slots=True)
class Events:
    """Validated events, as returned by `read_events`.

    Attributes:
        frame: Has `item`, at least one of `user` and `session`, and optionally `time`, `rating`,
            `type`, `quantity` and `order`. Ids are Int64 or String. `time` is Int64 nanoseconds
            since 1970 in UTC, `rating` and `quantity` are nullable Float64, and `type` is String.
            `item` and `time` are never null, and no row lacks both `user` and `session`. Only order
            lines without times have `order`: the Int64 index of the line's order, counted from 0
            by first row. It is never null.
        notes: Messages about what the reader inferred or skipped.
        titles: `id` (distinct) and `title`, if the log has a title column.
        is_order_lines: Whether the source had an order, invoice or basket id. The lines of one
            order have one `time`, or one `order`.
        item_column: The source's name for the item column.
        schema: The columns, formats and units by which the source was read.
    """

    frame: pl.DataFrame
    notes: tuple[str, ...] = ()
    titles: pl.DataFrame | None = None
    is_order_lines: bool = False
    item_column: str | None = None
    schema: ReadSchema | None = None

    def __len__(self) -> int:
        return self.frame.height
