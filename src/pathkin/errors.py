"""Errors that a caller can cause. Each message states the cause and the fix."""


class PathkinError(Exception):
    """Base class of every error that a caller can cause."""


class InputError(PathkinError, ValueError):
    """A file, table or array is invalid."""


class ConfigError(PathkinError, ValueError):
    """An option is unknown or has an invalid value."""


class UnknownIdError(PathkinError, LookupError):
    """No item, user or set has this id."""


class NotFittedError(PathkinError):
    """The query needs a component that was not in `parts` when the model was fitted."""


class StoreError(PathkinError):
    """A saved directory cannot be opened, or a result cannot be written."""


class ConflictError(StoreError):
    """Another writer modified the saved directory first."""


class ClusterError(PathkinError):
    """A cluster is unreachable, or its workers cannot run the job."""


class DuplicateBatchError(InputError):
    """The model already contains this batch of events."""
