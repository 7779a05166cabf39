"""Each table of the conformance statement has all that the code does, and nothing else."""

import re
import ssl
from itertools import takewhile
from pathlib import Path

import pytest
import yaml
from pydicom.uid import UID, AllTransferSyntaxes, CTImageStorage, DeflatedExplicitVRLittleEndian
from pynetdicom import AE, build_context, sop_class

from dicom_node.config.node import Node
from dicom_node.config.peers import KINDS, DicomWeb, Peer
from dicom_node.config.settings import Settings
from dicom_node.delivery import commitment as commitment_reports
from dicom_node.network import negotiation, status, stow, tls
from dicom_node.network.errors import SendError, SopClassRejected, Unreachable
from dicom_node.network.scp import connection, limiter, server, services
from dicom_node.network.scp import storage as storage_scp
from dicom_node.network.scu import association, commitment, query_keys, query_retrieve, storage
from dicom_node.reports import series_info
from dicom_node.series.files import IMAGE_CLASSES
from pipelines.clinical.codes import PRIVATE_SCHEME
from storage.commitments import MAX_OBJECTS
from storage.tables.core import now
from tests.support.cases import ANN, BOB, Site, cyst, undrawn
from tests.support.destinations import Archive, let_time_pass, peer, stow_answer, web_service
from tests.support.images import image, save
from tests.support.paths import ROOT
from tests.support.rejection import rejection_note

DOCS = ROOT / "docs" / "administrator"
STATEMENT = (DOCS / "conformance.md").read_text()


def table(heading):
    """The rows of the first table under it."""
    below = STATEMENT.split(f"# {heading}\n")[1]
    lines = takewhile(lambda row: row.startswith("|"), below[below.index("\n|") + 1 :].split("\n"))
    return [[cell.strip(" `") for cell in row.split("|")[1:-1]] for row in lines][2:]


def statuses_in(*modules):
    sources = "".join(Path(module.__file__).read_text() for module in modules)
    return {f"{status.Status[name]:04X}" for name in re.findall(r"\bStatus\.(\w+)", sources)}


def agreed(kind, *syntaxes):
    contexts = negotiation.select_contexts(
        [build_context(kind, list(syntaxes))], services.services(print, print)
    )
    return contexts[0].transfer_syntax[0] if contexts else None


@pytest.fixture(scope="module")
def created(tmp_path_factory):
    """Every object of a study whose finding, and then its images, were rejected, with its kind."""
    site = Site(tmp_path_factory.mktemp("node"), [peer(objects=list(KINDS), send_rejections=True)])
    with undrawn(blanks=1):
        site.analyse(pcn=[cyst("malignant")])
        site.read(ANN, "no lesion"), site.read(BOB, "no lesion")
    let_time_pass(site, state="sent", sent=now())
    site.receive([rejection_note(site.images)])
    kinds = site.study(lambda study: {o.file: o.kind for o in study.published[-1].objects})
    return [(kinds[file], dataset) for file, dataset in site.objects().items()]


def test_the_sop_classes_are_those_negotiated(created):
    rows = table("SOP classes")
    assert all(UID(uid).name == name for name, uid, *_ in rows)
    used = {
        negotiation.VERIFICATION,
        negotiation.COMMITMENT,
        query_retrieve.FIND,
        *query_retrieve.RETRIEVE.values(),
    }
    used |= {dataset.SOPClassUID for _, dataset in created}
    assert {uid for _, uid, scu, _ in rows if scu == "Yes"} == used
    assert {uid for _, uid, *_ in rows} == used | set(query_retrieve.STORED_CLASSES)
    assert {uid for _, uid, _, scp in rows if scp == "Kept"} == set(IMAGE_CLASSES)

    known = {value for value in vars(sop_class).values() if isinstance(value, sop_class.SOPClass)}
    accepted = {kind for kind in known if agreed(kind, *negotiation.UNCOMPRESSED)}
    accepted.remove(negotiation.COMMITMENT)  # for reports, in which the node is still the SCU
    assert all((uid in accepted) == (scp != "No") for _, uid, _, scp in rows)
    services = {kind for kind in accepted if not negotiation.is_storage(kind)}
    assert {uid for _, uid, _, scp in rows if scp == "Yes"} == services


def test_the_transfer_syntaxes_are_those_negotiated():
    expected = {DeflatedExplicitVRLittleEndian: ["No", "If `compress` is set"]}
    assert not agreed(CTImageStorage, DeflatedExplicitVRLittleEndian)
    for syntax in (s for s in AllTransferSyntaxes if agreed(CTImageStorage, s)):
        is_preferred = agreed(CTImageStorage, syntax, negotiation.UNCOMPRESSED[0]) == syntax
        proposed = "In C-GET" if syntax in query_retrieve.STORED_SYNTAXES else "No"
        expected[syntax] = [
            "Yes" if is_preferred else "As a last resort",
            "Always" if syntax in negotiation.UNCOMPRESSED else proposed,
        ]
    assert {uid: rest for _, uid, *rest in table("Transfer syntaxes")} == expected


def test_the_policy_and_the_rejections_are_the_nodes():
    node, pacs = Node(), Peer(**peer())
    with (
        Archive() as archive,
        association.associated(
            node.ae_title,
            tls.Tls(),
            Peer(**peer(archive.port)),
            [(negotiation.VERIFICATION, negotiation.UNCOMPRESSED)],
        ) as call,
    ):
        request = call.requestor.primitive
    assert request.implementation_class_uid == AE().implementation_class_uid
    assert [value for _, value in table("Policy")] == [
        request.application_context_name,
        f"{request.implementation_class_uid.rsplit('.', 3)[0]}, then pynetdicom's version",
        node.ae_title,
        str(node.port),
        f"{connection.MAX_PDU_BYTES >> 10} KiB",
        f"{request.maximum_length_received >> 10} KiB",
        str(node.max_associations),
        *(
            f"{seconds:g} s"
            for seconds in (
                limiter.REQUEST_SECONDS,
                node.idle_seconds,
                association.CONNECT_SECONDS,
                association.ACCEPT_SECONDS,
                pacs.timeout_seconds,
                query_retrieve.RETRIEVAL_SECONDS,
                commitment.LINGER_SECONDS,
            )
        ),
    ]
    triples = re.findall(r"\((\d, \d, \d)\)", Path(server.__file__).read_text())
    assert [row[0] for row in table("Rejections")] == triples
    assert f"up to {MAX_OBJECTS} instances" in STATEMENT


def test_the_statuses_are_those_given_and_heeded(tmp_path):
    assert {row[0] for row in table("Storage, as SCP")} == statuses_in(storage_scp)
    reporting = {row[0] for row in table("Storage commitment, as SCU")}
    assert reporting == statuses_in(commitment_reports, services)

    rows, file = dict(table("Storage, as SCU")), save([image(0)], tmp_path)[0]
    assert rows.keys() >= statuses_in(storage, status)
    contexts = [(CTImageStorage, negotiation.UNCOMPRESSED)]
    with Archive() as pacs, storage.StorageScu("NODE", Peer(**peer(pacs.port)), contexts) as scu:
        for code, reaction in rows.items():
            pacs.on_store = lambda _, code=code: int(code, 16)
            try:
                scu.store(file)
                expected = "Takes|The same"
            except SendError as error:
                expected = (
                    "Gives the object up" if isinstance(error, SopClassRejected) else "Goes on"
                )
            assert re.match(expected, reaction), code


def test_the_http_statuses_are_those_heeded(tmp_path):
    dataset = image(0)
    file, found = save([dataset], tmp_path)[0], {"stored": [], "down": []}
    with web_service() as service:
        for code in (200, 201, 202, 203, *range(400, 432), *range(500, 512)):
            service.answer = code, stow_answer([dataset.SOPInstanceUID])
            try:
                stow.store(DicomWeb(url=service.url), file, 30)
                found["stored"].append(str(code))
            except SendError as error:
                found["down"] += [str(code)] * isinstance(error, Unreachable)
    codes = [row[0] for row in table("DICOMweb")]
    assert codes == [", ".join(found["stored"]), "409", ", ".join(found["down"])]
    assert f"of up to {stow.MAX_ANSWER_BYTES >> 20} MiB" in STATEMENT


def test_the_query_keys_are_those_asked_for():
    matched = set(query_keys.KEYWORDS.values())
    assert table("Query and retrieve, as SCU") == [
        [level, key, "Matched or returned" if key in matched else "Returned"]
        for level, asked in (
            ("STUDY", query_retrieve.STUDY_KEYS),
            ("SERIES", query_retrieve.SERIES_KEYS),
        )
        for key in asked
    ]


def test_the_created_objects_are_as_described(created):
    assert {tuple(row[:3]) for row in table("Created objects")} == {
        (kind, dataset.SOPClassUID.name, dataset.Modality) for kind, dataset in created
    }
    classes = KINDS | {"rejection_note": sop_class.KeyObjectSelectionDocumentStorage}
    assert {(kind, dataset.SOPClassUID) for kind, dataset in created} == set(classes.items())
    copied = [tuple(row[0].split(", ")) for row in table("Attributes copied from the source")]
    assert copied == [series_info.ALWAYS_COPIED, series_info._COPIED_IF_PRESENT]
    elements = [element for _, dataset in created for element in dataset.iterall()]
    assert not any(element.is_private for element in elements)
    schemes = {e.value for e in elements if e.keyword == "CodingSchemeDesignator"}
    named = re.findall(r"\w+", STATEMENT.split("# Private coding scheme")[1].split("#")[0])
    assert PRIVATE_SCHEME in schemes and schemes <= set(named)


def test_the_cipher_suites_are_those_offered():
    context = tls.configure_context(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), tls.Tls(), "tls")
    suites = {suite["name"] for suite in context.get_ciphers() if suite["protocol"] != "TLSv1.3"}
    assert {row[0] for row in table("Cipher suites")} == suites
    assert context.minimum_version == ssl.TLSVersion.TLSv1_2


def test_the_manuals_example_of_peers_can_send_and_receive():
    page = (DOCS / "peers.md").read_text()
    example = Settings(**yaml.safe_load(page.split("```yaml")[1].split("```")[0]))
    assert example.destinations({"PACS"}) == ["pacs", "research"]
    assert example.node.tls_port  # or the PACS could not call
