"""The routes under /api. Handlers use thread pools, so that a slow request blocks no other.

Generated clients depend on each `operation_id`, so it must not change.
"""

import asyncio
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from pathkin.model import Model
from pathkin.model.accessors import has_content
from pathkin.results import Hit, Recommendation, Step
from pathkin.server import requests, responses
from pathkin.server.executors import Executors, run_in_executor
from pathkin.server.model_manager import ModelManager
from pathkin.server.recommendations import compute_recommendations
from pathkin.server.request_context import current_request, record_revision
from pathkin.server.responses import derive_json_type
from pathkin.server.snapshot import ModelSnapshot
from pathkin.server.write_routes import add_write_routes
from pathkin.user_results import Kinship, Persona

_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": responses.ErrorResponse, "description": "The request is rejected."},
    503: {"model": responses.ErrorResponse, "description": "The model directory is inaccessible."},
}


def _execute_query(snapshot: ModelSnapshot, query: Callable[[Model], Any]) -> bytes:
    record_revision(snapshot.revision)  # Before the query, which may raise.
    return snapshot.encode_results(query(snapshot.model))


def create_api_router(manager: ModelManager, executors: Executors) -> APIRouter:
    router = APIRouter(prefix="/api", responses=_ERROR_RESPONSES)
    _add_item_routes(router, manager, executors)
    _add_user_routes(router, manager, executors)
    add_write_routes(router, manager, executors)
    return router


def _add_item_routes(router: APIRouter, manager: ModelManager, executors: Executors) -> None:
    async def run_query(query: Callable[[Model], Any]) -> Response:
        return await run_in_executor(
            executors.item_queries, lambda: _execute_query(manager.snapshot, query)
        )

    similar_request_type: Any = requests.build_request_model(requests.SimilarItemsRequest)
    search_request_type: Any = requests.build_request_model(requests.SearchRequest)

    @router.get(
        "/similar",
        operation_id="similar",
        response_model=responses.derive_similar_items_type(),
    )
    async def get_similar_items(
        request: Annotated[similar_request_type, Query()],
    ) -> Response:
        """The items most relevant after `item`."""
        return await run_query(lambda model: model.similar_items(**request.to_kwargs()))

    @router.get("/search", operation_id="search", response_model=derive_json_type(list[Hit]))
    async def search_items(request: Annotated[search_request_type, Query()]) -> Response:
        """The items whose titles match `q`."""
        return await run_query(lambda model: model.search(**request.to_kwargs()))

    @router.get("/route", operation_id="route", response_model=derive_json_type(list[Step]))
    async def get_shortest_path(request: Annotated[requests.RouteRequest, Query()]) -> Response:
        """The steps of the shortest path, or an empty list if there is no path."""
        return await run_query(lambda model: model.route(request.source, request.to))

    @router.get("/item", operation_id="item", response_model=derive_json_type(Hit))
    async def get_item(request: Annotated[requests.ItemRequest, Query()]) -> Response:
        """The title of `item`, with its event count as the score."""
        return await run_query(lambda model: model.item(request.item))

    @router.get("/popular", operation_id="popular", response_model=derive_json_type(list[Hit]))
    async def get_popular_items(
        request: Annotated[requests.PopularItemsRequest, Query()],
    ) -> Response:
        """The items with the highest event counts."""
        return await run_query(lambda model: model.popular_items(request.k))

    @router.get("/info", operation_id="info")
    async def get_model_info() -> responses.InfoResponse:
        """The model's counts, options and methods."""
        can_list_users = current_request.get().can_list_users
        # Another worker may have deleted one of the example users.
        snapshot = (
            await asyncio.to_thread(manager.get_current_snapshot)
            if can_list_users
            else manager.snapshot
        )
        record_revision(snapshot.revision)
        return responses.InfoResponse(
            **snapshot.info,
            writable=manager.read_only_reason is None,
            example_users=snapshot.example_users if can_list_users else [],
            methods=responses.describe_methods(snapshot.info["parts"], has_content(snapshot.model)),
        )


def _add_user_routes(router: APIRouter, manager: ModelManager, executors: Executors) -> None:
    async def run_query(query: Callable[[Model], Any]) -> Response:
        return await run_in_executor(
            executors.user_queries, lambda: _execute_query(manager.get_current_snapshot(), query)
        )

    recommend_request_type: Any = requests.build_request_model(requests.RecommendRequest)
    recommend_body_type: Any = requests.build_request_model(requests.RecommendRequest, is_json=True)
    audience_request_type: Any = requests.build_request_model(requests.RecommendUsersRequest)
    kin_request_type: Any = requests.build_request_model(requests.SimilarUsersRequest)
    recommendations_type = derive_json_type(list[Recommendation])

    @router.get("/recommend", operation_id="recommend", response_model=recommendations_type)
    async def recommend_items(request: Annotated[recommend_request_type, Query()]) -> Response:
        """Recommendations for `user`, including their pending events, or for `history`."""
        return await run_in_executor(
            executors.user_queries, lambda: compute_recommendations(manager, request)
        )

    @router.post(
        "/recommend", operation_id="recommend_by_post", response_model=recommendations_type
    )
    async def recommend_items_by_post(request: recommend_body_type) -> Response:
        """The same as GET. Use it for long histories, and to keep histories out of proxy logs."""
        return await recommend_items(request)

    @router.get(
        "/recommend-users",
        operation_id="recommend_users",
        response_model=derive_json_type(list[Hit]),
    )
    async def recommend_users(request: Annotated[audience_request_type, Query()]) -> Response:
        """The users most likely to take `item` next."""
        return await run_query(lambda model: model.recommend_users(**request.to_kwargs()))

    @router.get("/kin", operation_id="kin", response_model=derive_json_type(list[Hit]))
    async def get_similar_users(
        request: Annotated[kin_request_type, Query()],
    ) -> Response:
        """The users most similar to `user`."""
        return await run_query(lambda model: model.similar_users(**request.to_kwargs()))

    @router.get(
        "/personas", operation_id="personas", response_model=derive_json_type(list[Persona])
    )
    async def get_personas(request: Annotated[requests.UserRequest, Query()]) -> Response:
        """The personas of `user`, ordered by their first events."""
        return await run_query(lambda model: model.personas(request.user))

    @router.get("/explain", operation_id="explain", response_model=derive_json_type(Kinship))
    async def explain_user_similarity(
        request: Annotated[requests.UserPairRequest, Query()],
    ) -> Response:
        """The matches between the personas of `user` and those of `other`."""
        return await run_query(lambda model: model.explain_users(request.user, request.other))
