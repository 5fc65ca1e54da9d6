"""Encode a column of ids as dense integer codes."""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from pathkin.compute.arrays import I64, NO_CODE, Codes, to_read_only_view, u64
from pathkin.compute.jit import compile_inline, compile_kernel
from pathkin.compute.pool import Pool
from pathkin.store.ids import gather_ids

_NO_EVENT_SENTINEL = np.iinfo(np.int64).max - 1  # `_fill_first_events` may add 1 to it.


class EncodedColumn(NamedTuple):
    """`ids[codes]` is the column. A missing value has `NO_CODE`."""

    codes: Codes
    ids: pl.Series


def encode_column(values: pl.Series) -> EncodedColumn:
    """Encode an Int64 or String column, assigning codes in order of first appearance."""
    if values.has_nulls():
        non_null = encode_column(values.drop_nulls())
        codes = np.full(len(values), NO_CODE, np.uint32)
        codes[values.is_not_null().to_numpy()] = non_null.codes
        return EncodedColumn(codes, non_null.ids)
    if not len(values):
        return EncodedColumn(np.empty(0, np.uint32), values)
    if values.dtype != pl.String:
        codes, distinct = _encode_numbers(to_read_only_view(values.to_numpy()))
        return EncodedColumn(codes, pl.Series(values.name, distinct))
    numbers = values.cast(pl.Categorical(pl.Categories.random())).to_physical().cast(pl.Int64)
    codes, distinct = _encode_numbers(to_read_only_view(numbers.to_numpy()))
    first_indices = np.maximum.accumulate(codes).searchsorted(
        np.arange(len(distinct), dtype=np.uint32)
    )
    # A gathered column would keep the string buffers of `values` alive; appending "" copies it.
    return EncodedColumn(codes, values.gather(first_indices) + "")


def _encode_numbers(numbers: I64) -> tuple[Codes, I64]:
    codes = np.empty(len(numbers), np.uint32)
    min_value, max_value, increase_count, decrease_count = _compute_range_and_monotonicity(numbers)
    if not decrease_count:
        _encode_by_runs(numbers, codes, distinct := np.empty(increase_count + 1, np.int64))
        return codes, distinct
    if max_value - min_value <= 2 * len(numbers) + (1 << 18):
        code_table = np.zeros(max_value - min_value + 1, np.uint32)
        distinct = np.empty(_encode_by_offset(numbers, min_value, code_table, codes) + 1, np.int64)
        _collect_distinct_numbers(code_table, min_value, distinct)
        return codes, distinct[1:]
    distinct = np.empty(len(numbers), np.int64)  # Only written pages use physical memory.
    log2_capacity, row, distinct_count = 14, 0, 0
    while row < len(numbers):
        hash_table = np.zeros((1 << log2_capacity, 2), np.int64)
        row, distinct_count = _encode_by_hash(
            numbers, row, distinct_count, hash_table, codes, distinct
        )
        log2_capacity += 2
    return codes, distinct[:distinct_count].copy()


@compile_kernel
def _compute_range_and_monotonicity(numbers: I64) -> tuple[int, int, int, int]:
    """Return the minimum, the maximum, and the counts of adjacent increases and decreases."""
    min_value, max_value = numbers[0], numbers[0]
    increase_count, decrease_count = 0, 0
    for index in range(len(numbers) - 1):
        min_value = min(min_value, numbers[index + 1])
        max_value = max(max_value, numbers[index + 1])
        decrease_count += numbers[index + 1] < numbers[index]
        increase_count += numbers[index + 1] > numbers[index]
    return min_value, max_value, increase_count, decrease_count


@compile_kernel
def _encode_by_runs(numbers: I64, codes: Codes, distinct: I64) -> None:
    code, previous = 0, numbers[0]
    for row, number in enumerate(numbers):
        code += number != previous
        codes[u64(row)], distinct[u64(code)], previous = code, number, number


@compile_kernel
def _encode_by_offset(numbers: I64, min_value: int, code_table: Codes, codes: Codes) -> int:
    """Encode with `code_table[number - min_value] = code + 1`. Return the distinct count."""
    distinct_count = 0
    for row in range(len(numbers)):
        code = code_table[u64(numbers[row] - min_value)]
        if code == 0:
            distinct_count += 1
            code_table[u64(numbers[row] - min_value)] = code = np.uint32(distinct_count)
        codes[row] = code - 1
    return distinct_count


@compile_kernel
def _collect_distinct_numbers(code_table: Codes, min_value: int, distinct: I64) -> None:
    for offset, code in enumerate(code_table):
        distinct[code] = min_value + offset


@compile_inline
def _find_hash_slot(hash_table: I64, number: int) -> int:
    """Return the slot that contains `number`, or the empty slot in which to insert it."""
    mask = len(hash_table) - 1
    slot = (((number ^ (number >> 32)) * 0x2545_F491_4F6C_DD1D) >> 30) & mask
    while hash_table[u64(slot), 1] != 0 and hash_table[u64(slot), 0] != number:
        slot = (slot + 1) & mask
    return u64(slot)


@compile_kernel
def _encode_by_hash(
    numbers: I64, start_row: int, distinct_count: int, hash_table: I64, codes: Codes, distinct: I64
) -> tuple[int, int]:
    """Encode from `start_row` until `hash_table`, of (number, code + 1) pairs, is half full.

    Return the next row to encode and the distinct count.
    """
    for code in range(distinct_count):
        slot = _find_hash_slot(hash_table, distinct[code])
        hash_table[slot, 0], hash_table[slot, 1] = distinct[code], code + 1
    for row in range(start_row, len(numbers)):
        slot = _find_hash_slot(hash_table, numbers[row])
        if hash_table[slot, 1] == 0:
            if 2 * distinct_count >= len(hash_table):
                return row, distinct_count
            distinct[distinct_count] = hash_table[slot, 0] = numbers[row]
            hash_table[slot, 1] = distinct_count = distinct_count + 1
        codes[row] = hash_table[slot, 1] - 1
    return len(numbers), distinct_count


def cast_to_common_type(existing_ids: pl.Series, new_ids: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Cast `new_ids` to the dtype of `existing_ids` if lossless; otherwise cast both to String."""
    if existing_ids.dtype == new_ids.dtype or not len(existing_ids):
        return existing_ids.cast(new_ids.dtype), new_ids
    converted = new_ids.cast(existing_ids.dtype, strict=False)
    if converted.cast(new_ids.dtype).equals(new_ids):
        return existing_ids, converted
    return existing_ids.cast(pl.String), new_ids.cast(pl.String)


def concatenate_columns(old: EncodedColumn, new: EncodedColumn) -> EncodedColumn:
    """Concatenate `old` and `new`, preserving the codes of `old`."""
    old_ids, new_ids = cast_to_common_type(old.ids, new.ids)
    merged = encode_column(pl.concat([old_ids, new_ids]))
    codes = np.append(merged.codes[len(old_ids) :], np.uint32(NO_CODE))
    return EncodedColumn(
        np.concatenate([old.codes, codes.take(new.codes, mode="clip")]), merged.ids
    )


def find_first_events(codes: Codes, code_count: int, time: I64, row: I64) -> tuple[I64, I64]:
    """Return the time and row of each code's first event."""
    first_events = np.full((code_count + 1, 2), _NO_EVENT_SENTINEL)
    _fill_first_events(codes, to_read_only_view(time), row, first_events)
    return first_events[:-1, 0], first_events[:-1, 1]


def renumber_codes(column: EncodedColumn, kept_codes: I64, pool: Pool) -> EncodedColumn:
    """Map `kept_codes` to 0, 1, 2 and so on, and every other code to `NO_CODE`."""
    mapping = np.full(len(column.ids) + 1, NO_CODE, np.uint32)
    mapping[kept_codes] = np.arange(len(kept_codes))
    (codes,) = pool.map_rows(partial(_remap_codes, mapping), column.codes)
    return EncodedColumn(codes, gather_ids(column.ids, kept_codes))


def _remap_codes(mapping: Codes, codes: Codes) -> tuple[Codes]:
    output = np.empty_like(codes)
    _fill_remapped_codes(codes, mapping, output)
    return (output,)


def sort_codes_by_first_row(column: EncodedColumn, row: I64) -> I64:
    """Return the codes that are in use, in the order of their first rows."""
    _, first_rows = find_first_events(column.codes, len(column.ids), row[:0], row)
    used_count = np.count_nonzero(first_rows < _NO_EVENT_SENTINEL)
    return np.argsort(first_rows, kind="stable")[:used_count]


@compile_kernel
def _fill_first_events(codes: Codes, time: I64, row: I64, first_events: I64) -> None:
    null_index = np.uint32(len(first_events) - 1)
    for index in range(len(codes)):
        code = min(codes[index], null_index)
        event_time = time[index] if len(time) else 0
        event_row = row[index] if len(row) else index
        first_time, first_row = first_events[code, 0], first_events[code, 1]
        # Branchless, because equal times are common.
        is_earlier = event_time < first_time + (event_row < first_row)
        first_events[code, 0] = min(event_time, first_time)
        first_events[code, 1] = first_row + (event_row - first_row) * is_earlier


@compile_kernel
def _fill_remapped_codes(codes: Codes, mapping: Codes, output: Codes) -> None:
    null_index = np.uint32(len(mapping) - 1)
    for index in range(len(codes)):
        output[index] = mapping[min(codes[index], null_index)]
