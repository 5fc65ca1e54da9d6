"""Prometheus metrics. Labels are known routes and status codes, never client-supplied text."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from prometheus_client import CollectorRegistry, Histogram, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from pathkin.errors import StoreError
from pathkin.server.model_manager import ModelManager

_LATENCY_BUCKETS_SECONDS = (0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)


class MetricsCollector(Collector):
    def __init__(self, manager: ModelManager, route_paths: Iterable[str]) -> None:
        self._manager = manager
        self._route_paths = frozenset(route_paths)
        self._series_by_labels: dict[tuple[str, int], Histogram] = {}
        self._registry = CollectorRegistry()
        self._registry.register(self)
        is_multiprocess = manager.settings.workers > 1
        self._latency_histogram = Histogram(
            "pathkin_request_seconds",
            "Time from receiving the request headers to sending the response.",
            ["route", "status"],
            buckets=_LATENCY_BUCKETS_SECONDS,
            registry=None if is_multiprocess else self._registry,
        )
        if is_multiprocess:  # The scraped worker aggregates the counts of all workers.
            multiprocess.MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]

    def record_request(self, path: str, status_code: int, duration_seconds: float) -> None:
        labels = (path if path in self._route_paths else "other", status_code)
        if labels not in self._series_by_labels:
            self._series_by_labels[labels] = self._latency_histogram.labels(*labels)
        self._series_by_labels[labels].observe(duration_seconds)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        manager = self._manager
        for name in ("events", "users", "items"):
            count = manager.snapshot.info[name]
            yield GaugeMetricFamily(f"pathkin_model_{name}", f"Number of {name}.", count)
        with suppress(StoreError):  # An unreadable event queue is reported as a failing flush.
            if manager.event_queue is not None:
                event_count = manager.event_queue.count_events()
                age_seconds = manager.event_queue.get_oldest_age_seconds() or 0
                yield GaugeMetricFamily(
                    "pathkin_inbox_events", "Number of pending events.", event_count
                )
                yield GaugeMetricFamily(
                    "pathkin_inbox_quarantined_events",
                    "Number of posted events that make a flush fail.",
                    manager.event_queue.count_events(is_quarantined=True),
                )
                yield GaugeMetricFamily(
                    "pathkin_inbox_seconds", "Age of the oldest pending event.", age_seconds
                )
        failure_gauge = GaugeMetricFamily(
            "pathkin_failing", "1 if the background task's last attempt failed.", labels=["work"]
        )
        for task_name, is_failing in manager.is_task_failing.items():
            failure_gauge.add_metric([task_name], is_failing)
        yield failure_gauge

    def render_text(self) -> bytes:
        return generate_latest(self._registry)
