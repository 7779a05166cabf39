"""`/healthz` and `/metrics`. They are public, so no label may come from a study."""

import shutil
from collections.abc import Iterator
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector
from sqlalchemy.exc import DBAPIError

from dicom_node.config.hl7 import RIS
from dicom_node.housekeeping import alerts
from dicom_node.web.core.site import Site, TheSite
from storage import figures, workers
from storage.database import REVISION
from storage.tables.core import now
from storage.tables.workers import WorkerState

router = APIRouter(tags=["monitoring"])


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"pancreas_{name}", meaning, value)


def _gauges(name: str, meaning: str, label: str, values: dict[str, int]) -> Metric:
    family = GaugeMetricFamily(f"pancreas_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


class Metrics(Collector):
    def __init__(self, site: Site) -> None:
        self._site, self.registry = site, CollectorRegistry()
        self.registry.register(self)
        self.durations = Histogram(
            "pancreas_web_request_seconds",
            "Time to answer a request.",
            ["route"],
            buckets=(0.05, 0.2, 1, 5),
            registry=self.registry,
        )

    def collect(self) -> Iterator[Metric]:
        settings = self._site.settings
        yield _gauge("disk_free_bytes", "For data_dir.", shutil.disk_usage(settings.data_dir).free)
        raised = alerts.alert_counts(settings, self._site.database)
        is_down = alerts.AlertKind.DATABASE_DOWN in raised
        known = alerts.KNOWN_WITHOUT_DATABASE if is_down else alerts.AlertKind
        by_kind = {kind.value: raised.get(kind, 0) for kind in known}
        yield _gauges("alerts", "Above 0 while the alert is raised.", "kind", by_kind)
        try:
            with self._site.database.read() as session:
                statuses = figures.studies_by_status(session)
                cases = figures.waiting_cases(session)
                oldest = figures.oldest_unfinished(session)
                waiting = figures.waiting_deliveries(session)
                states = [worker.state for worker in workers.listed(session)]
        except DBAPIError:
            yield _gauge("database_up", "1 if the log answers.", 0)
            return
        yield _gauge("database_up", "1 if the log answers.", 1)
        yield _gauges("studies", "Studies in the log.", "status", statuses)
        yield _gauges("cases_waiting", "Cases that wait for a reader.", "state", cases)
        yield _gauge(
            "queue_oldest_seconds",
            "Age of the oldest unfinished analysis.",
            (now() - oldest).total_seconds() if oldest else 0,
        )
        by_state = {state.value: states.count(state) for state in WorkerState}
        yield _gauges("workers", "Workers, and `serve` itself.", "state", by_state)
        names = [peer.name for peer in settings.peers] + ([RIS] if settings.hl7 else [])
        by_peer = dict.fromkeys(names, 0) | waiting
        yield _gauges("deliveries_waiting", "Objects or messages not yet sent.", "peer", by_peer)


@router.get("/healthz", responses={503: {"description": "The database does not answer."}})
def health(site: TheSite) -> Response:
    with suppress(DBAPIError):
        if site.database.revision() == REVISION:
            return JSONResponse({"status": "ok"})
    return JSONResponse({"status": "the database is not ready"}, 503)


@router.get("/metrics", response_class=Response)
def metrics(request: Request) -> Response:
    """In Prometheus's text format."""
    text = generate_latest(request.app.state.metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
