"""One version of the model, with its kernels warmed up."""

import secrets
from copy import copy
from typing import Any

import orjson

from pathkin.methods import list_methods
from pathkin.model import Model, accessors
from pathkin.results import to_json_value
from pathkin.server.cache import ResponseCache
from pathkin.server.request_context import record_revision


class ModelSnapshot:
    """A model, and the derived state that must be discarded when the model is replaced."""

    def __init__(self, model: Model, cache_mb: int = 0) -> None:
        self._saved_revision = (
            accessors.get_saved_revision(model) or f"unsaved-{secrets.token_hex(8)}"
        )
        self._cache_bytes = cache_mb << 20
        self._set_model(model)
        self.info = model.info()
        self.example_users = accessors.select_example_users(model, 8)
        accessors.prepare_filters(model)
        self._warm_up_kernels()

    def _set_model(self, model: Model) -> None:
        self.model = model
        update_time = accessors.get_unsaved_update_time(model)
        self.revision = self._saved_revision + (f"+{update_time:x}" if update_time else "")
        self.cache = ResponseCache(self._cache_bytes)
        self._has_string_ids = accessors.has_string_ids(model)

    def replace_items(self, model: Model) -> ModelSnapshot:
        """Return a snapshot of `model`, which differs from `self.model` only by item updates."""
        if model is self.model:
            return self
        snapshot = copy(self)
        snapshot._set_model(model)
        snapshot.info = self.info | accessors.get_item_summary(model)
        return snapshot

    def encode_results(self, results: Any) -> bytes:
        """Return `to_json_value(results)` encoded as JSON."""
        record_revision(self.revision)
        # String ids need no conversion, so orjson can serialize the result dataclasses directly.
        value = results if self._has_string_ids else to_json_value(results)
        # Copy the bytes, because orjson's buffer may be many times larger than its content.
        return bytes(memoryview(orjson.dumps(value, default=to_json_value)))

    def _warm_up_kernels(self) -> None:
        """Run every type of query, which loads the kernels and validates the arrays."""
        model = self.model
        components = model.config.parts
        popular_items = model.popular_items(2)
        item = popular_items[0]
        user = self.example_users[0]
        for text in (item.title, item.title[::-1]):
            model.search(text)
        model.history(user)
        for method in list_methods("recommend"):
            if method.name in components:  # Other methods build an index on first use.
                model.recommend(user, method=method.name)
                model.recommend(history=[item.id], ratings=[None], method=method.name)
        for method in list_methods("similar_items"):
            if method.name in components:  # Other methods build an index on first use.
                model.similar_items(item.id, method=method.name)
        if accessors.has_content(model):
            model.recommend(user, method="content", exploration=1.0, diversity=0.5)
        if "paths" in components:
            model.route(item.id, popular_items[-1].id)
        if "personas" in components:
            model.similar_users(user)
            model.explain_users(user, user)
