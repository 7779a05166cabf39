"""Trying routing rules on a stored study. Nothing is saved, analysed or sent."""

import threading
from contextlib import closing
from typing import Annotated

import yaml
from fastapi import APIRouter, Form, Response

from dicom_node.analysis.routing_trial import Trial, try_rules
from dicom_node.runtime.child_process import ChildProcess, Crashed
from dicom_node.web.core.auth import ADMINISTRATORS, AuthenticatedRequest, allow
from dicom_node.web.core.forms import if_refused
from dicom_node.web.core.lookup import study_or_404
from dicom_node.web.core.pages import page
from pipelines.errors import InputError
from storage.spool import Spool
from storage.tables.core import Study

router = APIRouter(include_in_schema=False, prefix="/studies/{study_uid}/routing")
Trying = Annotated[AuthenticatedRequest, allow(ADMINISTRATORS, "try routing")]

TIMEOUT_SECONDS = 120
_ONE_AT_A_TIME = threading.Lock()


def _trial(auth: AuthenticatedRequest, study: Study, rules: str) -> Trial | None:
    """In a child, so that neither a large study nor a slow pattern can stall the reading room."""
    spool = Spool(auth.settings.data_dir)
    files = [spool.image_path(study.uid, uid) for uid in sorted(spool.images(study.uid))]
    if not files:
        return None
    with _ONE_AT_A_TIME, closing(ChildProcess("routing")) as child:
        try:
            return child.call(TIMEOUT_SECONDS, try_rules, files, auth.settings.routing, rules)
        except (Crashed, OSError) as error:
            raise InputError(f"the rules could not be tried: {error}") from error


def _page(auth: AuthenticatedRequest, study_uid: str, rules: str) -> Response:
    with auth.database.read() as session:
        study = study_or_404(session, study_uid)
    values = {"study": study, "rules": rules}
    if_refused(auth.request, lambda: page(auth.request, "routing.html", trial=None, **values))
    trial = _trial(auth, study, rules)
    return page(auth.request, "routing.html", trial=trial, is_gone=trial is None, **values)


@router.get("")
def show(auth: Trying, study_uid: str) -> Response:
    rules = auth.settings.routing.model_dump(exclude_none=True)
    rules = {"routing": {"ct": rules["ct"]} | rules}
    text = yaml.safe_dump(rules, sort_keys=False, default_flow_style=None, allow_unicode=True)
    return _page(auth, study_uid, text)


@router.post("")
def try_changed(auth: Trying, study_uid: str, rules: Annotated[str, Form()] = "") -> Response:
    """It changes nothing, so it needs no redirect; rules are too long for an address."""
    return _page(auth, study_uid, rules)
