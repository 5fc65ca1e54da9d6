"""MaxSim of maxsim-cpu and NumKong."""

from concurrent.futures import ThreadPoolExecutor

import maxsim_cpu
import numkong
import numpy as np
from common import THREAD_COUNT

EXECUTOR = ThreadPoolExecutor(THREAD_COUNT)


def create_maxsim_jobs(sets, query):
    """Return jobs that compute the MaxSim of `query` with every set. Packing is not timed."""
    packed_query = numkong.maxsim_pack(query, dtype="f32")
    packed_shards = [
        [numkong.maxsim_pack(vectors, dtype="f32") for vectors in shard]
        for shard in np.array_split(sets, THREAD_COUNT)
    ]

    def score_shard(shard):
        distances = [numkong.maxsim_packed(packed_query, packed_set) for packed_set in shard]
        return len(query) - np.array(distances)

    return {
        "maxsim-cpu": lambda: maxsim_cpu.maxsim_scores(query, sets),
        "NumKong": lambda: np.concatenate([score_shard(shard) for shard in packed_shards]),
        "NumKong on threads": lambda: np.concatenate(
            list(EXECUTOR.map(score_shard, packed_shards))
        ),
    }
