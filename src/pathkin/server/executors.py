"""The thread pools in which route handlers compute their responses."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import NamedTuple

from fastapi import Response


class Executors(NamedTuple):
    """Separate pools, so that tasks blocked on the disk, a lock or a reload starve no others."""

    item_queries: ThreadPoolExecutor
    user_queries: ThreadPoolExecutor
    event_writes: ThreadPoolExecutor
    item_writes: ThreadPoolExecutor
    user_deletions: ThreadPoolExecutor


async def run_in_executor(
    executor: ThreadPoolExecutor, compute_body: Callable[[], bytes]
) -> Response:
    body = await asyncio.get_running_loop().run_in_executor(
        executor, copy_context().run, compute_body
    )
    return Response(body, media_type="application/json")
