"""Resolve the SOURCE argument to a model, by loading a saved one or by fitting events."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pathkin
from pathkin import progress
from pathkin.cli.options import FitOptions
from pathkin.compute import jit
from pathkin.config import COMPONENT_NAMES
from pathkin.errors import ConfigError, InputError, StoreError
lazy from pathkin.model import Model
lazy from pathkin.store.output_paths import is_saved_directory


def load_model(path: str, threads: int | None = None) -> Model:
    """Load the saved model at `path`."""
    if is_saved_directory(path) and not Path(path, "manifest.json").expanduser().exists():
        raise StoreError(
            f"{path} is damaged: its manifest.json is missing. "
            "Restore it from a backup, or refit the model."
        )
    return pathkin.load(path, threads=threads)


def fit_model(
    event_paths: list[str],
    fit_options: FitOptions,
    components: Iterable[str] = COMPONENT_NAMES,
    *,
    cluster_client: Any = None,
) -> Model:
    """Fit `components`, unless `--parts` overrides them.

    If `--cluster` is set and `cluster_client` is None, connect for the duration of the fit.
    """
    if cluster_client is None and fit_options.cluster is not None:
        with fit_options.connect_cluster() as client:
            return fit_model(event_paths, fit_options, components, cluster_client=client)
    validate_event_paths(event_paths)
    kwargs: dict[str, Any] = {"parts": components} | fit_options.to_kwargs()
    events = event_paths[0] if len(event_paths) == 1 else event_paths
    with progress.track_stage("Fitting"):
        return pathkin.fit(events, cluster=cluster_client, **kwargs)


def validate_event_paths(event_paths: list[str]) -> None:
    """Raise `InputError` if one of `event_paths` is a saved model."""
    if model_path := next(filter(is_saved_directory, event_paths), None):
        raise InputError(f"{model_path} is a saved model. Pass an event file or directory instead.")


def load_or_fit_model(
    source: str,
    fit_options: FitOptions,
    components: Iterable[str] = COMPONENT_NAMES,
    *,
    single_query: bool = False,
    cluster_client: Any = None,
) -> Model:
    """Load `source` if it is a saved model; otherwise fit `components` to its events.

    Args:
        single_query: The command runs one small query, which on a saved model needs no Numba.
        cluster_client: The client of `--cluster`, if the command also uses it after the fit.
    """
    if not is_saved_directory(source):
        return fit_model([source], fit_options, components, cluster_client=cluster_client)
    unused_flags = fit_options.get_fit_only_flags()
    if fit_options.cluster is not None and cluster_client is None:
        unused_flags.append("--cluster")
    if unused_flags:
        raise ConfigError(
            f"{source} is a saved model, so {', '.join(unused_flags)} would have no effect. Remove "
            f"{'it' if len(unused_flags) == 1 else 'them'}, or pass events to fit a new model."
        )
    jit.expect_one_query(single_query)
    return load_model(source, fit_options.threads)
