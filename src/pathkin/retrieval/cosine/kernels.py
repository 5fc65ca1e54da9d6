"""Compute the item-item product one row at a time, and keep only the top k of each row."""

import math
from typing import NamedTuple

import numpy as np

from pathkin.compute import topk
from pathkin.compute.arrays import F64, I64, Codes, Mask, Offsets, RankedLists, i64, u64
from pathkin.compute.jit import compile_inline, compile_kernel
from pathkin.compute.simd import (
    COPY_CHUNK_LENGTH,
    copy_chunk,
    count_trailing_zeros,
    define_intrinsic,
    prefetch_element,
)
lazy from pathkin.compute.emitter import IREmitter, IRPointer, IRValue

ZERO_TOLERANCE = 1e-12  # The approximate rounding error of a sum whose terms cancel.
BLOCK_SIZE = 32


class UserItemMatrix(NamedTuple):
    """A sparse matrix in CSR and CSC layout. If the value arrays are empty, every value is 1."""

    user_indptr: Offsets
    items: Codes  # Padded with `COPY_CHUNK_LENGTH` zeros.
    user_values: F64
    item_indptr: Offsets
    users: Codes
    item_values: F64
    inverse_norms: F64  # Per item, padded with zeros to a multiple of `BLOCK_SIZE`.


class CosineBuffers(NamedTuple):
    sums: F64  # Per item, and all 0 between rows.
    touched_items: Codes
    terms: F64  # Its length is the maximum term count of a sparse row.
    keys: I64
    supports: Codes  # Per item, and all 0 between rows. Empty if `min_support` is 1.
    min_support: int


@compile_kernel
def find_cosine_neighbours(
    matrix: UserItemMatrix,
    sources: I64,
    k: int,
    allowed: Mask,
    buffers: CosineBuffers,
    out: RankedLists,
) -> int:
    output_offset = 0
    for query_index, source in enumerate(sources):
        term_count = _gather_row_terms(matrix, source, buffers)
        if term_count < 0:
            key_count = _score_dense_row(matrix, source, k, allowed, buffers)
        else:
            key_count = _score_sparse_row(matrix, source, term_count, allowed, buffers)
        output_offset = _write_top_k(buffers.keys, key_count, k, out, query_index, output_offset)
    return output_offset


@compile_inline
def _write_top_k(
    keys: I64, key_count: int, k: int, out: RankedLists, query_index: int, output_offset: int
) -> int:
    out.row_lengths[query_index] = key_count = topk.sort_smallest_keys(keys, key_count, k)
    for index in range(key_count):
        out.codes[u64(output_offset + index)] = topk.unpack_code(keys[index])
        out.scores[u64(output_offset + index)] = topk.unpack_score(keys[index])
    return output_offset + key_count


@compile_inline
def _gather_row_terms(matrix: UserItemMatrix, source: int, buffers: CosineBuffers) -> int:
    """Concatenate the items of the users of `source`. Return their count, or -1 on overflow.

    Most users have few items, and a fixed-length copy avoids a mispredicted loop exit.
    """
    touched_items, terms = buffers.touched_items, buffers.terms
    term_count = 0
    users = matrix.users
    last_entry = len(matrix.users) - 1
    for entry in range(matrix.item_indptr[source], matrix.item_indptr[source + 1]):
        prefetch_element(matrix.user_indptr, i64(users[u64(min(entry + 24, last_entry))]))
        prefetch_element(matrix.items, matrix.user_indptr[users[u64(min(entry + 12, last_entry))]])
        user = users[u64(entry)]
        row_start, row_stop = matrix.user_indptr[user], matrix.user_indptr[user + 1]
        if term_count + row_stop - row_start > len(terms):
            return -1
        for index in range(row_start, row_stop, COPY_CHUNK_LENGTH):
            copy_chunk(matrix.items, index, touched_items, term_count + index - row_start)
        if len(matrix.item_values):
            value = matrix.item_values[entry]
            user_values = matrix.user_values[row_start:]
            user_terms = terms[term_count:]
            for index in range(row_stop - row_start):
                user_terms[index] = value * user_values[index]
        term_count += row_stop - row_start
    return term_count


@compile_inline
def _score_sparse_row(
    matrix: UserItemMatrix, source: int, term_count: int, allowed: Mask, buffers: CosineBuffers
) -> int:
    """Score a row that has few terms, by visiting only the touched items. Return the key count.

    The loops are not fused, because a load stalls on earlier stores with unresolved addresses.
    """
    sums, touched_items, terms, keys, supports, min_support = buffers
    has_values = len(matrix.item_values) > 0
    source_inverse_norm = matrix.inverse_norms[source]
    for index in range(term_count):
        sums[touched_items[index]] += terms[index] if has_values else 1.0
    sums[source] = 0.0
    if min_support > 1:
        for index in range(term_count):
            supports[touched_items[index]] += 1
        for index in range(term_count):
            sums[touched_items[index]] *= supports[touched_items[index]] >= min_support
        for index in range(term_count):
            supports[touched_items[index]] = 0
    for index in range(term_count if len(allowed) else 0):
        sums[touched_items[index]] *= allowed[touched_items[index]]
    for index in range(term_count):
        item = touched_items[index]
        terms[index] = sums[item] * matrix.inverse_norms[item]
        sums[item] = 0.0  # Later occurrences of the item score 0.
    for index in range(term_count):
        score = terms[index] * source_inverse_norm
        keys[index] = (
            topk.pack_positive_key(score, touched_items[index]) if score > ZERO_TOLERANCE else 0
        )
    key_count = 0
    for key in keys[:term_count]:
        keys[u64(key_count)] = key
        key_count += key < 0
    return key_count


@compile_inline
def _score_dense_row(
    matrix: UserItemMatrix, source: int, k: int, allowed: Mask, buffers: CosineBuffers
) -> int:
    """Score a row by scanning all items, skipping blocks with no score above the threshold."""
    sums, keys = buffers.sums, buffers.keys
    for entry in range(matrix.item_indptr[source], matrix.item_indptr[source + 1]):
        user = matrix.users[entry]
        row_start, row_stop = matrix.user_indptr[user], matrix.user_indptr[user + 1]
        items = matrix.items[row_start:row_stop]
        if len(matrix.item_values):
            value, user_values = matrix.item_values[entry], matrix.user_values[row_start:row_stop]
            for index in range(len(items)):
                sums[items[index]] += value * user_values[index]
        else:
            for index in range(len(items)):
                sums[items[index]] += 1.0
    sums[source] = 0.0
    if buffers.min_support > 1:
        _clear_unsupported_sums(matrix, source, buffers)
    key_count = i64(0)
    score_threshold = ZERO_TOLERANCE
    source_inverse_norm = matrix.inverse_norms[source]
    for block_start in range(0, len(sums), BLOCK_SIZE):
        bitmask = _compute_threshold_mask(
            i64(0), sums, matrix.inverse_norms, block_start, source_inverse_norm, score_threshold
        )
        while bitmask:
            item = block_start + count_trailing_zeros(bitmask)
            bitmask &= bitmask - 1
            keys[u64(key_count)] = topk.pack_positive_key(
                sums[u64(item)] * matrix.inverse_norms[u64(item)] * source_inverse_norm, item
            )
            key_count += len(allowed) == 0 or allowed[item]
        for index in range(BLOCK_SIZE):
            sums[u64(block_start + index)] = 0.0
        if key_count >= 2 * k + 16:
            key_count = topk.select_smallest_keys(keys, key_count, k)
            score_threshold = float(topk.unpack_score(keys[k - 1]))  # Later items lose ties.
    return key_count


@compile_inline
def _clear_unsupported_sums(matrix: UserItemMatrix, source: int, buffers: CosineBuffers) -> None:
    """Set the sum of each item that shares fewer than `min_support` users with `source` to 0."""
    sums, supports, min_support = buffers.sums, buffers.supports, buffers.min_support
    if not len(matrix.item_values):  # Each sum is then the support.
        for item in range(len(sums)):
            sums[item] *= sums[item] >= min_support
        return
    for entry in range(matrix.item_indptr[source], matrix.item_indptr[source + 1]):
        user = matrix.users[entry]
        for index in range(matrix.user_indptr[user], matrix.user_indptr[user + 1]):
            supports[matrix.items[u64(index)]] += 1
    for item in range(len(sums)):
        sums[item] *= supports[item] >= min_support
        supports[item] = 0


def _compute_threshold_mask_python(
    _: int,
    sums: F64,
    inverse_norms: F64,
    block_start: int,
    source_inverse_norm: float,
    score_threshold: float,
) -> int:
    block = slice(block_start, block_start + BLOCK_SIZE)
    scores = sums[block] * inverse_norms[block] * source_inverse_norm
    return sum(1 << index for index in np.flatnonzero(scores > score_threshold).tolist())


@define_intrinsic(_compute_threshold_mask_python)
def _compute_threshold_mask(
    emit: IREmitter,
    _: IRValue,
    sums: IRPointer,
    inverse_norms: IRPointer,
    block_start: IRValue,
    source_inverse_norm: IRValue,
    score_threshold: IRValue,
) -> IRValue:
    """Return a bitmask of the items in a block whose scores exceed `score_threshold`."""
    products = sums.load_vector(block_start, BLOCK_SIZE) * inverse_norms.load_vector(
        block_start, BLOCK_SIZE
    )
    return (products * source_inverse_norm > score_threshold).to_bitmask()


@compile_kernel
def find_corated_neighbours(
    matrix: UserItemMatrix,
    sources: I64,
    k: int,
    allowed: Mask,
    buffers: CosineBuffers,
    out: RankedLists,
) -> int:
    """Like `find_cosine_neighbours`, with the four sums of `_accumulate_value_pair` per item."""
    sums, touched_items, keys = buffers.sums, buffers.touched_items, buffers.keys
    output_offset = 0
    for query_index, source in enumerate(sources):
        touched_count = 0
        for entry in range(matrix.item_indptr[source], matrix.item_indptr[source + 1]):
            user = matrix.users[entry]
            source_value = _get_entry_value(matrix.item_values, entry)
            for index in range(matrix.user_indptr[user], matrix.user_indptr[user + 1]):
                touched_items[touched_count] = item = matrix.items[index]
                touched_count += sums[4 * item] == 0
                _accumulate_value_pair(
                    sums[4 * item :], source_value, _get_entry_value(matrix.user_values, index)
                )
        key_count = 0
        for item in touched_items[:touched_count]:
            item_sums = sums[4 * item : 4 * item + 4]
            score = _compute_corated_cosine(item_sums[1], item_sums[2], item_sums[3])
            score *= item_sums[0] >= buffers.min_support
            keys[key_count] = topk.pack_key(score, item)
            key_count += (
                (score > ZERO_TOLERANCE) & (item != source) & (len(allowed) == 0 or allowed[item])
            )
            item_sums[:] = 0.0
        output_offset = _write_top_k(keys, key_count, k, out, query_index, output_offset)
    return output_offset


@compile_kernel
def compute_pair_cosines(
    matrix: UserItemMatrix,
    is_corated: bool,
    min_support: int,
    sources: I64,
    targets: Codes,
    sums: F64,
    out: F64,
) -> None:
    """Compute each pair's cosine by galloping search of the shorter user list in the longer."""
    indptr = matrix.item_indptr
    for pair in range(len(out)):
        shorter_item, longer_item = sources[pair], i64(targets[pair])
        if (
            indptr[shorter_item + 1] - indptr[shorter_item]
            > indptr[longer_item + 1] - indptr[longer_item]
        ):
            shorter_item, longer_item = longer_item, shorter_item
        sums[:] = 0.0
        cursor, stop = indptr[longer_item], indptr[longer_item + 1]
        for entry in range(indptr[shorter_item], indptr[shorter_item + 1]):
            user, stride = matrix.users[entry], 1
            while cursor + stride < stop and matrix.users[cursor + stride] <= user:
                stride *= 2
            while stride > 1:
                stride //= 2
                if cursor + stride < stop and matrix.users[cursor + stride] <= user:
                    cursor += stride
            if matrix.users[cursor] == user:
                _accumulate_value_pair(
                    sums,
                    _get_entry_value(matrix.item_values, entry),
                    _get_entry_value(matrix.item_values, cursor),
                )
        out[pair] = sums[1] * matrix.inverse_norms[shorter_item] * matrix.inverse_norms[longer_item]
        if is_corated:
            out[pair] = _compute_corated_cosine(sums[1], sums[2], sums[3])
        if sums[0] < min_support:
            out[pair] = 0.0


@compile_inline
def _get_entry_value(values: F64, index: int) -> float:
    return values[index] if len(values) else 1.0


@compile_inline
def _accumulate_value_pair(sums: F64, left_value: float, right_value: float) -> None:
    """Add to the user count, the dot product, and the left and right squared norms."""
    sums[0] += 1
    sums[1] += left_value * right_value
    sums[2] += left_value * left_value
    sums[3] += right_value * right_value


@compile_inline
def _compute_corated_cosine(
    dot_product: float, left_squared_norm: float, right_squared_norm: float
) -> float:
    norm_product = left_squared_norm * right_squared_norm
    return dot_product / math.sqrt(norm_product) if norm_product > 0 else 0.0
