"""Destinations that misbehave on request, which no real archive will."""

import json
import socket
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pydicom import Dataset
from pynetdicom import AE, AllStoragePresentationContexts, evt
from pynetdicom.sop_class import StorageCommitmentPushModelInstance
from sqlalchemy import select, update

from dicom_node.cases.release import review
from dicom_node.delivery.sender import ResultSender
from dicom_node.network.negotiation import COMMITMENT
from storage.tables.core import Delivery, now


def peer(port=1, **more):
    return {"name": "pacs", "ae_title": "ORTHANC", "host": "127.0.0.1", "port": port} | more


def send(site, name="pacs"):
    ResultSender(site.settings, site.spool, site.database, review).send_due(name)


def status(site):
    return site.study(lambda study: (study.status, study.reason))


def deliveries(site):
    return site.ask(lambda session: session.scalars(select(Delivery).order_by(Delivery.id)).all())


def let_time_pass(site, **columns):
    with site.database.write() as session:
        session.execute(update(Delivery).values(due=now(), **columns))


def report(request, refusing=()):
    """The answer to a request for commitment."""
    answer, items = Dataset(), request.ReferencedSOPSequence
    answer.TransactionUID = request.TransactionUID
    answer.ReferencedSOPSequence = [i for i in items if i.ReferencedSOPInstanceUID not in refusing]
    for item in (item for item in items if item.ReferencedSOPInstanceUID in refusing):
        failed = Dataset()
        failed.update(item)
        failed.FailureReason = 0x0112
        answer.FailedSOPSequence = [*answer.get("FailedSOPSequence", []), failed]
    return answer


class Archive:
    """`on_store` gives each status. With `on_request`, it reports on the same association."""

    def __init__(self, commits=True, refusing=(), syntaxes=None):
        self.stored, self.requests, self.answers = [], [], []
        self.on_store, self.on_request, self.action_status = lambda _event: 0, None, 0
        self.seconds_to_accept = 0
        self._ae = AE("ORTHANC")
        for context in AllStoragePresentationContexts:
            if context.abstract_syntax not in refusing:
                self._ae.add_supported_context(context.abstract_syntax, syntaxes)
        self._ae.add_supported_context("1.2.840.10008.1.1")
        if commits:
            self._ae.add_supported_context(COMMITMENT)
        self._responded = threading.Event()

    def __enter__(self):
        handlers = [
            (evt.EVT_REQUESTED, lambda _event: time.sleep(self.seconds_to_accept)),
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_N_ACTION, self._action),
            (evt.EVT_PDU_SENT, lambda _event: self._responded.set()),
        ]
        server = self._ae.start_server(("127.0.0.1", 0), block=False, evt_handlers=handlers)
        self.port = server.server_address[1]
        return self

    def __exit__(self, *_):
        self._ae.shutdown()

    def _store(self, event):
        self.stored.append(event.request.AffectedSOPInstanceUID)
        return self.on_store(event)

    def _action(self, event):
        request = event.action_information
        self.requests.append(request)

        def answer():
            self._responded.wait()
            information = self.on_request(request)
            kind = 2 if "FailedSOPSequence" in information else 1
            sent = event.assoc.send_n_event_report(
                information, kind, COMMITMENT, StorageCommitmentPushModelInstance
            )
            self.answers.append(sent[0].get("Status"))

        if self.on_request:
            self._responded.clear()
            threading.Thread(target=answer, daemon=True).start()
        return self.action_status, None


@contextmanager
def dripping(first_bytes):
    """A port that starts an answer, and goes on a byte at a time without ever ending it."""
    done = threading.Event()

    def drip():
        with suppress(OSError), server.accept()[0] as connection:
            connection.sendall(first_bytes)
            while not done.wait(0.05):
                connection.sendall(b"x")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=drip, daemon=True).start()
        try:
            yield server.getsockname()[1]
        finally:
            done.set()


def stow_answer(stored=(), failed=None):
    def item(uid, reason=None):
        why = {"00081197": {"vr": "US", "Value": [reason]}} if reason else {}
        return {"00081155": {"vr": "UI", "Value": [uid]}} | why

    sequences = {
        "00081199": [item(uid) for uid in stored],
        "00081198": [item(*entry) for entry in (failed or {}).items()],
    }
    return json.dumps({tag: {"vr": "SQ", "Value": v} for tag, v in sequences.items()}).encode()


@contextmanager
def web_service(tls=None):
    """It keeps the headers of each request in `heard`, and gives `answer` to all."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.heard.append(self.headers)
            code, body = server.answer
            self.send_response(code)
            self.send_header("Location", f"{server.url}/elsewhere")
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(body)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard, server.answer = [], (200, b"")
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
