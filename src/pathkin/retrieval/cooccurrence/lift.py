"""Count the pairs between groups of items, and rank each item's pairs by shrunk lift.

A pair's observed weight is a sum over users, each with their largest weight for it. Its expected
weight is `source total * target total / total`, from the observed weights of all pairs.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from pathkin.compute import grouping, topk
from pathkin.compute.arrays import F32, F64, I64, Array, Codes, Offsets, build_indptr, u64
from pathkin.compute.jit import compile_kernel
from pathkin.compute.pool import SERIAL_POOL, Pool
from pathkin.retrieval.cooccurrence.groups import ItemGroups


class Pairing(NamedTuple):
    """Group g's items are paired with the other items of the groups `start[g]:stop[g]`.

    A pair with group h weighs `source_weight[g] * target_weight[h] / √max(|h - g|, 1)`.
    """

    start: I64
    stop: I64
    source_weight: F64
    target_weight: F64


class LiftTable(NamedTuple):
    """Item i's pairs are `indptr[i]:indptr[i + 1]`, by descending score and then by target."""

    indptr: Offsets
    target: Codes
    score: F32  # Rounded, so that the summation order cannot break a tie.
    lift: F32
    support: Codes  # The number of distinct users.


class _PairSource(NamedTuple):
    groups: ItemGroups
    pairing: Pairing
    item_indptr: Offsets  # Item i's groups are `item_groups[item_indptr[i]:item_indptr[i + 1]]`.
    item_groups: Codes
    max_row_lengths: I64


class _PairSums(NamedTuple):
    row_lengths: I64
    target: Codes
    support: Codes
    weight: F64


class _Margins(NamedTuple):
    source_totals: F64
    target_shares: F64
    prior_weight: float


def build_lift_table(
    groups: ItemGroups,
    pairing: Pairing,
    pool: Pool,
    *,
    item_count: int,
    prior_users: float,
    min_support: int,
    max_row_length: int,
) -> LiftTable:
    """Return each item's best `max_row_length` pairs among those with `min_support` users.

    The score is `(observed + prior) / (expected + prior)`, where the prior is `prior_users` times
    the mean weight that one user adds to a pair.
    """
    item_indptr, positions = SERIAL_POOL.group_positions(
        groups.item, grouping.count_codes(groups.item, item_count)
    )
    item_groups = grouping.expand_row_indices(groups.indptr)[positions]
    partner_counts = groups.indptr[pairing.stop] - groups.indptr[pairing.start]
    work_offsets = build_indptr(partner_counts[item_groups])[item_indptr]
    max_row_lengths = np.minimum(np.diff(work_offsets), item_count)
    source = _PairSource(groups, pairing, item_indptr, item_groups, max_row_lengths)
    # The blocks do not depend on `pool`, so neither does the rounding of the target totals.
    blocks = SERIAL_POOL.split_work(work_offsets, min_work=1 << 18, max_work=1 << 21)
    source_totals, target_totals, total_support = [], np.zeros(item_count), 0
    for row_sums, column_sums, support in pool.map_blocks(
        partial(_sum_margins, source), blocks, "Counting item pairs"
    ):
        source_totals.append(row_sums)
        target_totals += column_sums
        total_support += support
    total = float(target_totals.sum()) or 1.0
    margins = _Margins(
        np.concatenate(source_totals),
        target_totals / total,
        prior_users * total / max(total_support, 1),
    )
    task = partial(_rank_pairs, source, margins, min_support, min(max_row_length, item_count))
    row_lengths, *columns = pool.concatenate_results(
        pool.map_blocks(task, blocks, "Ranking item pairs")
    )
    return LiftTable(build_indptr(row_lengths), *columns)


def _sum_pairs(source: _PairSource, start: int, stop: int) -> _PairSums:
    """Return the unsorted pairs of the items `start:stop`."""
    capacity = int(source.max_row_lengths[start:stop].sum()) + 1
    target, support = np.empty((2, capacity), np.uint32)
    sums = _PairSums(np.empty(stop - start, np.int64), target, support, np.empty(capacity))
    accumulators = np.zeros((len(source.max_row_lengths), 4))
    pair_count = _accumulate_pairs(*source[:4], start, accumulators, sums)
    return _PairSums(
        sums.row_lengths, target[:pair_count], support[:pair_count], sums.weight[:pair_count]
    )


def _sum_margins(source: _PairSource, start: int, stop: int) -> tuple[Array, Array, int]:
    """Return the weight by source, the weight by target, and the total support."""
    sums = _sum_pairs(source, start, stop)
    rows = np.repeat(np.arange(stop - start), sums.row_lengths)
    return (
        np.bincount(rows, sums.weight, stop - start).astype(np.float64),
        np.bincount(sums.target, sums.weight, len(source.max_row_lengths)),
        int(sums.support.sum()),
    )


def _rank_pairs(
    source: _PairSource,
    margins: _Margins,
    min_support: int,
    max_row_length: int,
    start: int,
    stop: int,
) -> tuple[Array, ...]:
    """Return the row lengths and the other columns of the `LiftTable` of items `start:stop`."""
    sums = _sum_pairs(source, start, stop)
    capacity = int(np.minimum(sums.row_lengths, max_row_length).sum())
    table = LiftTable(
        np.zeros(stop - start + 1, np.int64),
        np.empty(capacity, np.uint32),
        np.empty(capacity, np.float32),
        np.empty(capacity, np.float32),
        np.empty(capacity, np.uint32),
    )
    keys = np.empty(sums.row_lengths.max(initial=0) + 1 + topk.SORT_SCRATCH_SLOTS, np.int64)
    scratch = keys, np.empty(len(margins.target_shares), np.int64)
    _select_best_pairs(sums, margins, start, min_support, max_row_length, scratch, table)
    return np.diff(table.indptr), *(column[: table.indptr[-1]] for column in table[1:])


# The columns of each target's accumulator. `_LAST_USER` is a user code + 1; 0 if there is none.
_LAST_USER, _USER_WEIGHT, _WEIGHT, _SUPPORT = range(4)
_MAX_LIFT = 1e38  # Within the range of float32.


@compile_kernel
def _accumulate_pairs(
    groups: ItemGroups,
    pairing: Pairing,
    item_indptr: Offsets,
    item_groups: Codes,
    start: int,
    accumulators: F64,
    sums: _PairSums,
) -> int:
    pair_count = 0
    for source in range(start, start + len(sums.row_lengths)):
        row_start = pair_count
        for group in item_groups[item_indptr[source] : item_indptr[source + 1]]:
            user = groups.user[group] + 1.0
            for partner in range(pairing.start[group], pairing.stop[group]):
                weight = pairing.source_weight[group] * pairing.target_weight[partner]
                weight /= math.sqrt(max(abs(partner - group), 1))
                for target in groups.item[groups.indptr[partner] : groups.indptr[partner + 1]]:
                    if target == source:
                        continue
                    last_user = accumulators[target, _LAST_USER]
                    sums.target[u64(pair_count)] = target
                    pair_count += last_user == 0
                    previous_weight = accumulators[target, _USER_WEIGHT] * (last_user == user)
                    user_weight = max(weight, previous_weight)
                    accumulators[target, _LAST_USER] = user
                    accumulators[target, _USER_WEIGHT] = user_weight
                    accumulators[target, _WEIGHT] += user_weight - previous_weight
                    accumulators[target, _SUPPORT] += last_user != user
        for pair in range(row_start, pair_count):
            accumulator = accumulators[sums.target[pair]]
            sums.weight[pair], sums.support[pair] = accumulator[_WEIGHT], accumulator[_SUPPORT]
            accumulator[_LAST_USER] = accumulator[_WEIGHT] = accumulator[_SUPPORT] = 0.0
        sums.row_lengths[source - start] = pair_count - row_start
    return pair_count


@compile_kernel
def _select_best_pairs(
    sums: _PairSums,
    margins: _Margins,
    start: int,
    min_support: int,
    max_row_length: int,
    scratch: tuple[I64, I64],
    table: LiftTable,
) -> None:
    keys, pair_by_target = scratch
    row_start = 0
    for row, row_length in enumerate(sums.row_lengths):
        source_total, key_count = margins.source_totals[start + row], 0
        for pair in range(row_start, row_start + row_length):
            target, observed = sums.target[pair], sums.weight[pair]
            expected = source_total * margins.target_shares[target]
            score = (observed + margins.prior_weight) / (expected + margins.prior_weight)
            keys[key_count], pair_by_target[target] = topk.pack_key(score, target), pair
            key_count += (observed > 0) & (sums.support[pair] >= min_support)
        row_start += row_length
        key_count = topk.sort_smallest_keys(keys, key_count, max_row_length)
        for rank in range(key_count):
            index, code = table.indptr[row] + rank, topk.unpack_code(keys[rank])
            pair = pair_by_target[code]
            expected = source_total * margins.target_shares[code]
            table.target[index], table.score[index] = code, topk.unpack_score(keys[rank])
            table.lift[index] = min(sums.weight[pair] / max(expected, 1e-300), _MAX_LIFT)
            table.support[index] = sums.support[pair]
        table.indptr[row + 1] = table.indptr[row] + key_count
