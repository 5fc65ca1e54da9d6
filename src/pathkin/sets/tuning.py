"""Constants that affect speed only, never a result."""

# Compiled into the kernels.
PREFETCH_BYTES = 8192  # The minimum prefetch distance of a scan.
FLOAT_PREFETCH_LEVEL = 1  # The cache level that float32 vectors are prefetched into: 1, 2 or 3.
BYTE_PREFETCH_LEVEL = 1
FLOAT_QUERY_QUADS = {16: 4, 8: 1, 4: 1}  # Per pass over 4 stored vectors, by register width.
BYTE_QUERY_ROWS = {16: 16, 8: 4, 4: 2}  # Per pass over a tile, by register width. Divides 16.

# Read at run time.
# Scores concentrate in high dimensions, so a single query is quantized to 16 bits instead of 8.
TWO_LEVEL_MIN_DIMENSIONS = 512
GROUP_ROWS = 96  # Query vectors that share one pass over memory in a batch.
MAX_BUFFERED_BOUNDS = 1 << 19  # Upper bounds computed for a query group before rescoring.
MIN_THREAD_WORK = 1 << 24  # Multiply-adds below which an extra thread costs more than it saves.
INT8_SPEEDUP = 4  # The throughput of 8-bit multiply-adds relative to float32.
MAX_JOB_WORK = 1 << 33  # Multiply-adds in one block of a batch.
CHUNK_VALUES = 1 << 17  # Elements converted per chunk while packing.
SEGMENT_MERGE_LIMIT = 1 << 23  # A set segment with this many elements is not merged.
MIN_BLAS_WORK = 1 << 17  # Multiply-adds from which BLAS computes a pair's cosines.
