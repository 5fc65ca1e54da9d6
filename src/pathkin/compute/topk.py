"""Top-k selection and sorting without data-dependent branches.

A score and a code are packed into one int64 key. A smaller key ranks first: a higher score, then a
lower code. Codes are in descending order of activity, so ties go to the more active item or user.
"""

import numpy as np

from pathkin.compute.arrays import I64, i64, u64
from pathkin.compute.jit import compile_inline, compile_kernel
from pathkin.compute.simd import define_intrinsic
lazy from pathkin.compute.emitter import IREmitter, IRPointer, IRValue

_NETWORK_SIZE = 32
_INT64_MAX = 0x7FFF_FFFF_FFFF_FFFF
# Added to a float's bits to avoid subnormals, which the CPU may flush to 0.
_NORMAL_FLOAT_OFFSET = 1 << 52
_CODE_MASK = 0x7FFF_FFFF  # The bits of a code in `sort_codes_by_value`.
SORT_SCRATCH_SLOTS = 64  # Elements that `sort_smallest_keys` needs after the keys.


@compile_inline
def _to_sortable_bits(bits: int) -> int:
    """Map a float32's bits to an integer with the same order. The map is its own inverse."""
    return bits ^ ((bits >> 31) & 0x7FFF_FFFF)


@compile_inline
def pack_key(score: float, code: int) -> int:
    """Return the key of a score, rounded to float32, and a code."""
    # Adding 0 converts -0 to 0.
    bits = i64(np.float32(np.float32(score) + np.float32(0)).view(np.int32))
    return (~_to_sortable_bits(bits) << 32) | i64(code)


@compile_inline
def pack_positive_key(score: float, code: int) -> int:
    """Return `pack_key(score, code)` in fewer instructions. Requires `score > 0`."""
    return (~i64(np.float32(score).view(np.int32)) << 32) | i64(code)


@compile_inline
def unpack_score(key: int) -> np.float32:
    return np.int32(_to_sortable_bits(~(key >> 32))).view(np.float32)


@compile_inline
def unpack_code(key: int) -> int:
    return key & 0xFFFF_FFFF


@compile_inline
def _partition_keys(keys: I64, low: int, high: int) -> int:
    """Partition `keys[low:high]` around a median-of-three pivot, and return its final index."""
    length = high - low
    left, middle, right = low + length // 4, low + length // 2, high - 1 - length // 4
    pivot = max(min(keys[left], keys[middle]), min(max(keys[left], keys[middle]), keys[right]))
    pivot_index = left if keys[left] == pivot else middle if keys[middle] == pivot else right
    keys[pivot_index] = keys[high - 1]
    split = low
    for index in range(low, high - 1):
        key = keys[u64(index)]
        keys[u64(index)] = keys[u64(split)]
        keys[u64(split)] = key
        split += key < pivot
    keys[high - 1] = keys[split]
    keys[split] = pivot
    return split


def _to_lane_index[Index: (int, IRValue)](rank: Index) -> Index:
    """Return the lane of a rank. Nearby ranks are compared most often, so their lanes are apart."""
    return ((rank & 7) << 2) + (rank >> 3)


def _compute_min_or_max(operation: str, a: IRValue, b: IRValue) -> IRValue:
    """Emit the "min" or "max" `operation` as one instruction. Operands must not be NaN."""
    result = a.call_intrinsic(f"llvm.{operation}num.v{_NETWORK_SIZE}f64", b)
    result.llvm_value.fastmath.add("nnan")
    return result


def _compare_exchange_keys(keys: IRValue, rank_mask: int) -> IRValue:
    """Emit one layer of a sorting network: each rank is compared with `rank ^ rank_mask`."""
    partners = keys.shuffle_lanes(
        [lane ^ _to_lane_index(rank_mask) for lane in range(_NETWORK_SIZE)]
    )
    rank_by_lane = sorted(range(_NETWORK_SIZE), key=_to_lane_index)
    lane_indices = [
        lane + _NETWORK_SIZE * (rank > rank ^ rank_mask) for lane, rank in enumerate(rank_by_lane)
    ]
    minima = _compute_min_or_max("min", keys, partners)
    maxima = _compute_min_or_max("max", keys, partners)
    return minima.shuffle_lanes(lane_indices, maxima)


def _merge_bitonic_runs(keys: IRValue, run_length: int) -> IRValue:
    """Sort each bitonic run of `run_length` ranks."""
    while run_length > 1:
        run_length //= 2
        keys = _compare_exchange_keys(keys, run_length)
    return keys


def _to_sortable_float_bits(bits: IRValue) -> IRValue:
    """Map keys to the bits of floats with the same order. The map is its own inverse."""
    return bits ^ (bits & 0 ^ _INT64_MAX).select_where(bits < 0, 0)


def _sort_top_k_fallback(keys: I64, low: int, high: int, k: int) -> None:
    keys[low:high].sort()


@define_intrinsic(_sort_top_k_fallback)
def _sort_top_k(
    emitter: IREmitter, keys: IRPointer, low: IRValue, high: IRValue, k: IRValue
) -> None:
    """Sort the `k` smallest of `keys[low:high]` into `keys[low:]`. Requires `1 <= k <= 32`.

    A bitonic network sorts 32 keys at a time in registers and merges them into the running top 32.
    It compares floats, because only AVX-512 has a minimum instruction for 64-bit integers.
    """
    lane_indices = emitter.make_lane_indices(_NETWORK_SIZE)
    top_buffer = emitter.allocate_stack_array("f64", _NETWORK_SIZE)
    top_keys = emitter.make_variable(emitter.make_constant(np.inf, "f64", _NETWORK_SIZE))
    threshold = emitter.make_variable(emitter.make_constant(np.inf, "f64"))
    with emitter.build_loop(low, high, _NETWORK_SIZE) as chunk_start:
        bits = _to_sortable_float_bits(keys.load_vector(chunk_start, _NETWORK_SIZE))
        chunk = (bits + _NORMAL_FLOAT_OFFSET).bitcast_vector("f64", _NETWORK_SIZE)
        chunk = chunk.select_where(lane_indices < high - chunk_start, np.inf)
        with emitter.build_if((chunk < threshold.value).to_bitmask() > 0):
            for run_length in (2, 4, 8, 16, 32):
                chunk = _merge_bitonic_runs(
                    _compare_exchange_keys(chunk, run_length - 1), run_length // 2
                )
            with emitter.build_if(chunk_start.is_equal(low)):
                top_keys.value = chunk
            with emitter.build_if(chunk_start > low):
                reversed_chunk = chunk.shuffle_lanes(range(_NETWORK_SIZE - 1, -1, -1))
                top_keys.value = _merge_bitonic_runs(
                    _compute_min_or_max("min", top_keys.value, reversed_chunk), _NETWORK_SIZE
                )
            top_buffer[0] = top_keys.value
            threshold.value = top_buffer[_to_lane_index(k - 1)]
    sorted_floats = top_keys.value.shuffle_lanes([*map(_to_lane_index, range(_NETWORK_SIZE))])
    sorted_bits = sorted_floats.bitcast_vector("i64", _NETWORK_SIZE)
    keys[low] = _to_sortable_float_bits(sorted_bits - _NORMAL_FLOAT_OFFSET).select_where(
        lane_indices < high - low, keys.load_vector(low, _NETWORK_SIZE)
    )


@compile_kernel
def select_smallest_keys(keys: I64, key_count: int, k: int) -> int:
    """Move the `k` smallest distinct keys to the front, the k-th last, and return their count."""
    if key_count < k or k == 0:
        return min(key_count, k)
    low, high = 0, key_count
    while high - low > 1:
        split = _partition_keys(keys, low, high)
        if split == k - 1:
            break
        low, high = (low, split) if split >= k else (split + 1, high)
    return k


@compile_kernel
def sort_smallest_keys(keys: I64, key_count: int, k: int) -> int:
    """Sort the `k` smallest of `key_count` distinct keys to the front, and return their count.

    The other keys are overwritten, and the last `SORT_SCRATCH_SLOTS` elements of `keys` are scratch
    space. Keys must come from `pack_key` or be within ±2**62.
    """
    k = min(k, key_count)
    if k == 0:
        return 0
    stack = keys[len(keys) - SORT_SCRATCH_SLOTS :]
    low, high, depth = 0, key_count, 0
    while True:
        while high - low > _NETWORK_SIZE and (k > _NETWORK_SIZE or high > 8 * _NETWORK_SIZE):
            split = _partition_keys(keys, low, high)
            if split + 1 >= k:
                high = split
                continue
            # The larger partition is pushed, so the stack holds at most 32 ranges.
            if split - low < high - split:
                stack[depth], stack[depth + 1], high = split + 1, high, split
            else:
                stack[depth], stack[depth + 1], low = low, split, split + 1
            depth += 2
        _sort_top_k(keys, low, high, min(k, _NETWORK_SIZE))
        if depth == 0:
            return k
        depth -= 2
        low, high = stack[depth], stack[depth + 1]


@compile_inline
def sort_codes_by_value(keys: I64, key_count: int, values: I64) -> None:
    """Sort the `key_count` distinct codes in `keys` by `values[code]`, then by code.

    A value and a code do not fit in one key, so this sorts by the upper 32 bits of the values, then
    sorts each run of ties by the lower 32 bits.
    """
    for index in range(key_count):
        keys[index] |= values[u64(keys[index])] >> 32 << 31
    sort_smallest_keys(keys, key_count, key_count)
    low = 0
    while low < key_count:
        high = low
        upper_bits = keys[low] >> 31
        first_value = values[keys[low] & _CODE_MASK]
        has_distinct_values = False
        while high < key_count and keys[high] >> 31 == upper_bits:
            keys[high] &= _CODE_MASK
            has_distinct_values |= values[u64(keys[high])] != first_value
            high += 1
        if has_distinct_values:
            for index in range(low, high):
                keys[index] |= (unpack_code(values[keys[index]]) - 0x8000_0000) << 31
            sort_smallest_keys(keys[low:], high - low, high - low)
            for index in range(low, high):
                keys[index] &= _CODE_MASK
        low = high


def argsort_values(values: I64) -> I64:
    """Return `np.argsort(values, kind="stable")`, several times faster."""
    keys = np.arange(len(values) + SORT_SCRATCH_SLOTS)
    _fill_sort_order(keys, values)
    return keys[:-SORT_SCRATCH_SLOTS]


@compile_kernel
def _fill_sort_order(keys: I64, values: I64) -> None:
    sort_codes_by_value(keys, len(values), values)
