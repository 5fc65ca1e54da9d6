"""Compute recommendations that include the pending events."""

from pathkin.model.pending_queries import recommend_with_pending_events
from pathkin.model.query_inputs import PendingInputs
from pathkin.server.model_manager import ModelManager
from pathkin.server.requests import RecommendRequest


def compute_recommendations(manager: ModelManager, request: RecommendRequest) -> bytes:
    """Return the JSON response body for `request`."""
    snapshot, events = (
        (manager.snapshot, [])
        if request.user is None
        else manager.get_snapshot_and_pending_events(request.user)
    )
    pending = PendingInputs(events, manager.get_newest_pending_time())
    hits = recommend_with_pending_events(snapshot.model, pending, request.to_kwargs())
    return snapshot.encode_results(hits)
