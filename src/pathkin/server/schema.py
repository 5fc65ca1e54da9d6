"""The base class of request and response models."""

from typing import Any

from pydantic import BaseModel


class ApiModel(BaseModel):
    """A model whose class keyword `schema_name` sets its name in the OpenAPI document.

    Generated clients depend on schema names, so renaming a class must not change them.
    """

    def __init_subclass__(cls, *, schema_name: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if schema_name is not None:
            # Pydantic has no option for this: it derives the schema name from these attributes.
            cls.__name__ = cls.__qualname__ = schema_name
