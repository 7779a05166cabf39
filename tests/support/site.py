"""The web server on a real socket, over a log that the test fills."""

import threading
from datetime import timedelta

import httpx

from dicom_node.accounts import users
from dicom_node.config.settings import Settings
from dicom_node.demo.pacs import free_port
from dicom_node.web import listening
from dicom_node.web.app import server_for
from storage import credentials, queries
from storage.tables.accounts import CredentialKind, Role
from storage.tables.core import (
    Decision,
    Delivery,
    PipelineOutcome,
    ResultObject,
    Run,
    Series,
    Study,
    now,
)
from tests.support import cases

PASSWORD = "pale blue ostrich"


class Browser(httpx.Client):
    """Follows no redirects. `submit` sends a form with the token that the pages carry."""

    def __init__(self, url, **options):
        super().__init__(base_url=url, **{"trust_env": False, "verify": False} | options)

    def csrf(self):
        return self.get("/account").text.split('name="csrf" value="')[1].split('"')[0]

    def submit(self, path, **fields):
        return self.post(path, data=fields | {"csrf": self.csrf()})

    def submit_and_follow(self, path, **fields):
        answer = self.submit(path, **fields)
        assert answer.status_code == 303, answer.text
        return self.get(answer.headers["location"])

    def sign_in(self, name, password=PASSWORD, **fields):
        return self.post("/login", data={"name": name, "password": password} | fields)


class Site:
    """It has one user for each role, named after it, and a peer `pacs` that is down."""

    def __init__(self, folder, database_url=None, hl7=None, oidc=None, **web):
        folder.mkdir(exist_ok=True)
        peer = {"name": "pacs", "ae_title": "PACS", "host": "127.0.0.1", "port": free_port()}
        web = {"port": free_port()} | web
        self.settings = Settings(
            data_dir=folder, database_url=database_url, peers=[peer], hl7=hl7, oidc=oidc, web=web
        )
        self._database_url = database_url
        scheme = "https" if "certificate" in web else "http"
        self.url = f"{scheme}://127.0.0.1:{web['port']}"
        self._server = server_for(self.settings)
        self.app = self._server.config.app
        self.database = self.app.state.site.database
        self.database.upgrade()
        for role in Role:
            self.add_user(role.value, role)
        sockets = [listening.bind(self.settings.web)]
        self._thread = threading.Thread(target=self._server.run, args=[sockets], daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._server.should_exit = self._server.force_exit = True
        self._thread.join()
        self.database.engine.dispose()

    def add_user(self, name, *roles, password_hash=None):
        with self.database.write() as session:
            user = users.add(session, name, roles)
            user.password_hash = password_hash
        return user

    def issue(self, kind, name, lasts=timedelta(hours=1)):
        with self.database.write() as session:
            return credentials.issue(session, kind, users.find(session, name), lasts)

    def cookie(self, name):
        """A session, without the cost of a password."""
        return {
            f"pancreas-{self.settings.web.port}-session": self.issue(CredentialKind.SESSION, name)
        }

    def browser(self, name=None, **options):
        return Browser(self.url, cookies=self.cookie(name) if name else None, **options)

    def program(self, name):
        return Browser(
            self.url, headers={"Authorization": f"Bearer {self.issue(CredentialKind.TOKEN, name)}"}
        )

    def audit(self, limit=None):
        """The newest first."""
        with self.database.read() as session:
            return queries.audit(session, queries.Filters(limit=limit))

    def add_case(self, uid, tags=None, images=None, **found):
        """With images and reports. The site's folder must be called `data`."""
        tags = {"StudyInstanceUID": uid, "SpecificCharacterSet": "ISO_IR 192"} | (tags or {})
        url = self._database_url
        node = cases.Site(self.settings.data_dir.parent, (), tags, images, database_url=url)
        with cases.undrawn():
            return node.analyse(**found)

    def add_study(self, uid, text="text", pipeline="subregion", **columns):
        """One that was analysed and sent. `text` goes wherever a tag or an error could."""
        details = {"status": "assessed", "reason": None, "summary": text, "notes": [text]}
        at = now()  # one moment, or the timeline's order would depend on when a second ends
        run = Run(state="published", version=1, finished=at, timings={"decode": 1.5})
        run.decisions = [
            Decision(pipeline=pipeline, series_uid="1", stack=text, chosen=True, reason=text)
        ]
        run.outcomes = [
            PipelineOutcome(
                pipeline=pipeline, status="assessed", reason="", details=details | {"models": []}
            )
        ]
        uids = dict.fromkeys(("class_uid", "series_uid", "instance_uid"), "1")
        sent = Delivery(peer="pacs", state="sent", attempts=1, sent=at)
        run.objects = [
            ResultObject(pipeline=pipeline, kind="sr", file="sr.dcm", deliveries=[sent], **uids)
        ]
        series = Series(uid="1", number=text, modality=text, description=text, images=1)
        columns = {"status": "sent", "sender": "PACS", "images": 1, "first_received": at} | columns
        with self.database.write() as session:
            session.add(Study(uid=uid, runs=[run], series=[series], **columns))
