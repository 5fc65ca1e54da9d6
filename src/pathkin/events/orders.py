"""Complete order lines from the other lines of their order."""

import polars as pl

from pathkin.tables.time_units import DAY_NS


def complete_order_lines(frame: pl.DataFrame) -> pl.DataFrame:
    """Give each line its order's user, session and first time. `order` holds the source's ids.

    An id that recurs for another user or a day later, as receipt numbers do, is another order.
    """
    order = pl.col("order")
    owners = [name for name in ("user", "session") if frame.schema.get(name, pl.Null) != pl.Null]
    has_times = frame.schema.get("time", pl.Null) != pl.Null
    time = pl.col("time")
    for name in owners:
        if 0 < frame[name].null_count() < frame.height:
            owner = pl.col(name)
            is_one_order = owner.min() == owner.max()
            if has_times:
                is_one_order &= (time.max() - time.min() < DAY_NS).fill_null(True)
            order_owner = pl.when(is_one_order).then(owner.min()).over("order")
            frame = frame.with_columns(
                owner.fill_null(pl.when(order.is_not_null()).then(order_owner))
            )
    if not has_times:
        return frame
    key = ["order", *owners[:1]]
    first_time = pl.when(order.is_not_null()).then(time.min().over(key)).otherwise(time)
    frame = frame.with_columns(first_time=first_time)
    days_after_first = ((time - pl.col("first_time")) // DAY_NS).fill_null(0)
    if frame.select(days_after_first.max()).item():
        later_time = time.min().over(*key, days_after_first)
        frame = frame.with_columns(
            first_time=pl.when(days_after_first > 0).then(later_time).otherwise("first_time")
        )
    return frame.with_columns(time="first_time").drop("first_time")


def number_orders(frame: pl.DataFrame) -> pl.Series:
    """Return each line's order index, counted by first row. A line without an id is an order."""
    key = ["order", *[name for name in ("user", "session") if name in frame][:1]]
    row = pl.col("index")
    first_row = pl.when(pl.col("order").is_null()).then(row).otherwise(row.min().over(key))
    indices = first_row.rank("dense").cast(pl.Int64) - 1
    return frame.with_row_index().select(order=indices).to_series()


def hash_order_lines(frame: pl.DataFrame) -> pl.DataFrame:
    """Return the distinct hashes of an order's id and of the fields that completion may change."""
    fields = [
        (pl.col(name) if name in frame else pl.lit(None)).cast(pl.String).alias(name)
        for name in ("user", "session", "time")
    ]
    lines = frame.drop_nulls("order")
    return lines.select(
        pl.col("order").cast(pl.String).hash(), fields=pl.struct(fields).hash()
    ).unique()


def can_complete_separately(hashes_by_partition: list[pl.DataFrame]) -> bool:
    """Return whether every order either lies in one partition or has nothing to complete."""
    hashes = pl.concat(
        hashes.with_columns(partition=index) for index, hashes in enumerate(hashes_by_partition)
    )
    counts = hashes.group_by("order").agg(pl.col("fields", "partition").n_unique())
    return counts.filter(pl.col("fields") > 1, pl.col("partition") > 1).is_empty()
