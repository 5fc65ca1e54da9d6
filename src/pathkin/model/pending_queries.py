"""Recommendations that also use a server's pending events."""

from typing import Any

from pathkin.model.model import Model
from pathkin.model.query_inputs import PendingInputs, QueryInputs, RecommendOptions
from pathkin.model.recommend_queries import recommend_items
from pathkin.options import RULE_OPTION_NAMES
from pathkin.results import Recommendation, Results


def recommend_with_pending_events(
    model: Model, pending: PendingInputs, arguments: dict[str, Any]
) -> Results[Recommendation]:
    """Return `model.recommend(**arguments)`, with `pending.events` among the stored events.

    `arguments` has a value for every parameter.
    """
    arguments = arguments | {
        "filters": tuple(map(arguments.get, ("exclude", "only", "where"))),
        "rules": tuple(map(arguments.get, RULE_OPTION_NAMES)),
    }
    inputs = QueryInputs._make(arguments[name] for name in QueryInputs._fields)
    options = RecommendOptions._make(arguments[name] for name in RecommendOptions._fields)
    return recommend_items(model._state, inputs, options, pending)
