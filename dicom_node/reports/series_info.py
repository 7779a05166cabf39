"""What all objects of one pipeline's result share: numbering, wording and their maker."""

from dataclasses import dataclass
from typing import Any

import highdicom as hd
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code as DicomCode
from pydicom.uid import ExplicitVRLittleEndian

from dicom_node import NAME, __version__
from dicom_node.results.study_result import DISCLAIMER, SavedObject
from pipelines.catalogue import TITLES
from pipelines.clinical.codes import Code
from pipelines.findings import ModelId

_KINDS = {"seg": "outlines", "sr": "report", "key_image": "key images"}


def coded(code: Code) -> DicomCode:
    return DicomCode(*code)


def series_number(version: int, place: int, kind: str) -> int:
    return 9000 + 100 * (version - 1) + 10 * place + list(_KINDS).index(kind) + 1


def series_name(title: str, version: int, urgent: bool) -> str:
    return f"{'URGENT ' * urgent}{title}{f' v{version}' * (version > 1)}"


@dataclass(frozen=True)
class SeriesInfo:
    pipeline: str
    version: int
    predecessors: list[SavedObject]  # the reports of earlier versions
    urgent: bool = False

    @property
    def title(self) -> str:
        return TITLES[self.pipeline]

    @property
    def supersedes(self) -> list[str]:
        return (
            [f"Version {self.version}: replaces the earlier results."] if self.predecessors else []
        )

    def series(self, kind: str, models: tuple[ModelId, ...]) -> dict[str, Any]:
        """highdicom's arguments for a new series of this kind."""
        name = series_name(f"{self.title} {_KINDS[kind]}", self.version, self.urgent)
        return {
            "series_instance_uid": hd.UID(),
            "series_number": series_number(self.version, list(TITLES).index(self.pipeline), kind),
            "series_description": f"{name} (unverified AI, research)",
            "transfer_syntax_uid": ExplicitVRLittleEndian,
            "manufacturer": NAME,
            "manufacturer_model_name": NAME,
            "software_versions": __version__,
            "device_serial_number": "0",  # required in a SEG; software has none
            "contributing_equipment": [
                hd.ContributingEquipment(
                    manufacturer=NAME,
                    purpose_of_reference=codes.DCM.ProcessingEquipment,
                    manufacturer_model_name=model.name,
                    software_versions=model.version,
                    contribution_description=DISCLAIMER,
                )
                for model in models
            ],
        }
