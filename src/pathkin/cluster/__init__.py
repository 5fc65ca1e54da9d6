"""Run fits and batches on a Dask cluster. Dask is imported only when a cluster is used."""

from pathkin.cluster.connection import connect
from pathkin.cluster.pool import ClusterPool, select_pool

__all__ = ["ClusterPool", "connect", "select_pool"]
