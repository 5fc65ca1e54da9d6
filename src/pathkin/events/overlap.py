"""Find the events of a batch that a log does not hold yet."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from pathkin.compute.arrays import I64, Array, Mask
from pathkin.events import identity
from pathkin.events.encoded_events import EncodedEvents
from pathkin.events.event_columns import NO_TYPE, VALUE_COLUMNS
from pathkin.events.log import EventLog

# For logs without times: the evidence that a batch restarts at its users' first events.
_MIN_REPEATED_SHARE = 0.75
_MIN_REPEATED_POSITIONS = 8


def has_event_times(events: EventLog | EncodedEvents) -> bool:
    """Return whether `events` have times of their own, rather than none or order indices."""
    return len(events.time) > 0 and not events.has_order_times


def mask_new_events(
    log: EventLog, batch: EncodedEvents, ignored_indices: I64 | None = None
) -> Mask:
    """Return the mask of the events of `batch` that `log`, less `ignored_indices`, does not hold.

    With times, this is a multiset difference on (user or session, item, time, type): if `log` has
    2 copies of an event and `batch` has 3, one is new. An event without a type matches any type.
    A different rating or quantity does not make an event new, and the held value stays: otherwise a
    rescaled export would double the log, and an old one would undo a change. To change a rating,
    send it with a later time.

    Without times (or with only order indices), equal rows are usually genuine repeats. Rows are
    overlap only if `batch` contains the entire log in any order, or if it restarts its users'
    sequences: most positions that both have agree, and they include one user's whole sequence of at
    least 2 positions, or 8 positions in prefixes that long. Each user's common prefix is then
    overlap. A single row or order is therefore always new.

    The cost is proportional to the held events of the users in `batch`.
    """
    is_new = np.ones(len(batch), np.bool_)
    if not len(batch) or (has_event_times(log) and not has_event_times(batch)):
        return is_new  # `EncodedEvents.append_events` rejects a batch that lacks times.
    held, candidates = _build_frames(log, batch)
    log_length = len(log)
    if ignored_indices is not None and len(ignored_indices):
        held = held.filter(~pl.col("index").is_in(pl.Series(ignored_indices).implode()))
        log_length -= len(ignored_indices)
    if has_event_times(log):
        is_new[_match_events(held, candidates)["index"]] = False
    else:
        is_new[_match_sequences(held, candidates, log_length)["index"]] = False
    return is_new


def _build_frames(log: EventLog, batch: EncodedEvents) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return comparable frames: the held events of the batch's users, and its possible repeats."""
    users = identity.find_event_users(log, batch.user, batch.session)
    items = log.items.find_codes(batch.item.ids)[batch.item.codes]
    rows = np.flatnonzero((users >= 0) & (items >= 0))
    distinct_users = np.unique(users[rows])
    indices = identity.get_event_indices(log, distinct_users)
    event_counts = log.indptr[distinct_users + 1] - log.indptr[distinct_users]
    type_codes = np.append(log.find_type_codes(batch.event_type.ids), NO_TYPE)
    has_times = len(log.time) > 0 and len(batch.time) > 0

    def gather_values(values: Array, selection: Array, missing_value: float, dtype: type) -> Array:
        selected = values[selection] if len(values) else np.full(len(selection), missing_value)
        return selected.astype(dtype)

    held = {
        "index": indices,
        "user": np.repeat(distinct_users, event_counts),
        "item": log.item[indices].astype(np.int64),
        "time": log.time[indices] if has_times else indices,
        "type": gather_values(log.event_type, indices, NO_TYPE, np.int64),
    }
    candidates = {
        "index": rows,
        "user": users[rows],
        "item": items[rows],
        "time": batch.time[rows] if has_times else rows,
        "type": gather_values(
            type_codes.take(batch.event_type.codes, mode="clip"), rows, NO_TYPE, np.int64
        ),
    }
    for name in ("rating", "quantity"):
        dtype, missing_value = VALUE_COLUMNS[name]
        held[name] = gather_values(getattr(log, name), indices, missing_value, dtype)
        candidates[name] = gather_values(getattr(batch, name), rows, missing_value, dtype)
    nullable_type = pl.col("type").replace(NO_TYPE, None)
    return (
        pl.DataFrame(held).with_columns(nullable_type),
        pl.DataFrame(candidates).with_columns(nullable_type),
    )


def _match_events(held: pl.DataFrame, candidates: pl.DataFrame) -> pl.DataFrame:
    """Return the candidates that repeat held events."""
    pairs = pair_events(held, candidates, ["user", "item", "time"], ["rating", "quantity"])
    return candidates.join(pairs, on="index", how="semi")


def pair_events(
    held: pl.DataFrame, candidates: pl.DataFrame, keys: list[str], values: Sequence[str] = ()
) -> pl.DataFrame:
    """Pair rows with equal `keys` one-to-one. Return the `index` and `held_index` of each pair.

    Both frames have `index` and `type`. A null type matches any type. Equal types, then equal
    `values`, then earlier rows are preferred.
    """
    is_untyped, is_any = pl.col("type").is_null(), pl.lit(True)
    results = [candidates.clear().select("index", held_index="index")]
    held = held.join(candidates, on=keys, how="semi", maintain_order="left")
    candidates = candidates.join(held, on=keys, how="semi", maintain_order="left")
    for type_keys, held_filter, candidate_filter in (
        (["type"], ~is_untyped, ~is_untyped),
        ([], is_untyped, ~is_untyped),
        ([], is_any, is_untyped),
    ):
        for value_keys in (values, ()) if values else ((),):
            left, right = candidates.filter(candidate_filter), held.filter(held_filter)
            if left.is_empty() or right.is_empty():
                continue
            pass_keys = [*keys, *type_keys, *value_keys]
            pairs = (
                _number_copies(left, pass_keys)
                .join(_number_copies(right, pass_keys), on=[*pass_keys, "copy"])
                .select("index", held_index="index_right")
            )
            candidates = candidates.filter(~pl.col("index").is_in(pairs["index"].implode()))
            held = held.filter(~pl.col("index").is_in(pairs["held_index"].implode()))
            results.append(pairs)
    return pl.concat(results)


def _number_copies(events: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    return events.select("index", *keys, copy=pl.col("index").cum_count().over(keys))


def _match_sequences(held: pl.DataFrame, candidates: pl.DataFrame, log_length: int) -> pl.DataFrame:
    """Return the candidates that repeat held events, where `time` only gives their order."""
    if held.height == log_length and candidates["time"].n_unique() > 1:
        matches = _match_events(held.with_columns(time=0), candidates.with_columns(time=0))
        if matches.height == log_length and held["time"].n_unique() > 1:
            return matches
    position = pl.col("time").rank("dense").over("user").cast(pl.Int64)
    held, candidates = held.with_columns(time=position), candidates.with_columns(time=position)
    matches = _match_events(held, candidates)
    # A position agrees if every held event at it is matched.
    users = (
        held.group_by("user", "time")
        .len("held_count")
        .join(matches.group_by("user", "time").len("match_count"), on=["user", "time"], how="left")
        .group_by("user")
        .agg(
            held_length=pl.len().cast(pl.Int64),
            mismatch=pl.col("time")
            .filter(pl.col("held_count").ne_missing(pl.col("match_count")))
            .min(),
        )
        .join(candidates.group_by("user").agg(batch_length=pl.col("time").max()), on="user")
        .with_columns(prefix_length=pl.coalesce(pl.col("mismatch") - 1, "held_length"))
    )
    prefix_lengths, held_lengths = (
        users[name].to_numpy() for name in ("prefix_length", "held_length")
    )
    comparable_count = np.minimum(held_lengths, users["batch_length"].to_numpy()).sum()
    is_long = prefix_lengths >= 2
    is_restart = prefix_lengths.sum() >= _MIN_REPEATED_SHARE * comparable_count and (
        (is_long & (prefix_lengths == held_lengths)).any()
        or prefix_lengths[is_long].sum() >= _MIN_REPEATED_POSITIONS
    )
    if not is_restart:
        return matches.clear()
    return matches.join(users, on="user").filter(pl.col("time") <= pl.col("prefix_length"))
