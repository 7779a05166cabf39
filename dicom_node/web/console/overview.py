"""The queue, the disk, the peers and the models, as they are now."""

import shutil
from dataclasses import asdict
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Response
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from dicom_node.config.hl7 import RIS, Hl7
from dicom_node.config.peers import Peer
from dicom_node.housekeeping.alerts import Alert, database_counts, describe_alerts, disk_counts
from dicom_node.models.store import ModelStore
from dicom_node.network import mllp
from dicom_node.network.connectivity import try_peer
from dicom_node.network.errors import SendError
from dicom_node.runtime.times import Moment
from dicom_node.web.core.auth import ADMINISTRATORS, AuthenticatedRequest, allow
from dicom_node.web.core.forms import Notice
from dicom_node.web.core.pages import done, page
from pipelines.errors import InputError
from pipelines.models.folder import peek_card
from storage import figures, workers
from storage.tables.core import DeliveryState, RisMessage

router = APIRouter(tags=["console"])
Viewing = Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "view overview")]


class PeerState(BaseModel):
    name: str
    ae_title: str
    host: str
    port: int | None
    url: str | None = Field(description="Of a DICOMweb destination.")
    last_received: Moment | None
    last_sent: Moment | None
    waiting: int
    error: str


class WorkerRow(BaseModel):
    name: str
    host: str
    state: str
    problem: str
    seen: Moment
    study_uid: str | None = Field(description="What it is analysing.")


class ModelState(BaseModel):
    role: str
    name: str
    version: str
    data: str
    licence: str


class Overview(BaseModel):
    studies: dict[str, int] = Field(description="By status.")
    cases: dict[str, int] = Field(description="Those that wait for a reader, by state.")
    oldest_queued: Moment | None
    disk_free_gb: float
    disk_total_gb: float
    alerts: list[Alert]
    peers: list[PeerState]
    workers: list[WorkerRow]
    models: list[ModelState]
    models_error: str


def _peer(session: Session, peer: Peer, waiting: int) -> PeerState:
    sent = figures.last_delivery(session, peer.name, DeliveryState.SENT)
    stuck = figures.last_delivery(session, peer.name, DeliveryState.PENDING)
    return PeerState(
        **peer.model_dump(include={"name", "ae_title", "host", "port"}),
        url=str(peer.dicomweb.url) if peer.dicomweb else None,
        last_received=figures.last_received(session, peer.ae_title) if peer.ae_title else None,
        last_sent=sent.sent if sent else None,
        waiting=waiting,
        error=stuck.error if stuck else "",
    )


def _ris(session: Session, hl7: Hl7, waiting: int) -> PeerState:
    sent = figures.last_delivery(session, RIS, DeliveryState.SENT, RisMessage)
    stuck = figures.last_delivery(session, RIS, DeliveryState.PENDING, RisMessage)
    return PeerState(
        name=RIS,
        ae_title="",
        host=hl7.host,
        port=hl7.port,
        url=None,
        last_received=None,
        last_sent=sent.sent if sent else None,
        waiting=waiting,
        error=stuck.error if stuck else "",
    )


@router.get("/api/v1/overview")
def show_overview(auth: Viewing) -> Overview:
    settings, models, models_error = auth.settings, [], ""
    try:
        for role, folder in ModelStore(settings.data_dir).in_use().items():
            models.append(ModelState(**peek_card(folder).model_dump() | {"role": role}))
    except InputError as error:
        models_error = str(error)
    with auth.database.read() as session:
        disk, waiting = shutil.disk_usage(settings.data_dir), figures.waiting_deliveries(session)
        peers = [_peer(session, peer, waiting.get(peer.name, 0)) for peer in settings.peers]
        peers += [_ris(session, settings.hl7, waiting.get(RIS, 0))] if settings.hl7 else []
        return Overview(
            studies=figures.studies_by_status(session),
            cases=figures.waiting_cases(session),
            oldest_queued=figures.oldest_unfinished(session),
            disk_free_gb=disk.free / 1e9,
            disk_total_gb=disk.total / 1e9,
            alerts=describe_alerts(
                settings, disk_counts(settings) | database_counts(settings, session)
            ),
            peers=peers,
            workers=[WorkerRow(**asdict(worker)) for worker in workers.listed(session)],
            models=models,
            models_error=models_error,
        )


@router.get("/console", include_in_schema=False)
def overview_page(auth: Viewing) -> Response:
    return page(auth.request, "overview.html", state=show_overview(auth), node=auth.settings.node)


@router.post("/console/echo", include_in_schema=False)
def echo_peer(
    auth: Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "call peer")],
    name: Annotated[str, Form()],
) -> Response:
    settings = auth.settings
    calls = {p.name: partial(try_peer, settings, p) for p in settings.peers if p.port or p.dicomweb}
    calls |= {RIS: partial(mllp.probe, settings.hl7, settings.tls)} if settings.hl7 else {}
    if name not in calls:
        raise HTTPException(404, "there is no such peer with a port or a URL")
    auth.audit(detail=name)
    try:
        notice = Notice(calls[name]())
    except SendError as error:
        notice = Notice(str(error), "bad")
    return done(auth.request, "/console", notice)
