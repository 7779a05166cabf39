"""The demo's study: the synthetic abdomen with a cyst, in three phases."""

from pathlib import Path

from dicom_node.demo import phantom
from dicom_node.series.convert import derived_uid, write_ct_series
from pipelines.geometry.volume import Volume

_SHARED: dict[str, object] = {
    "StudyInstanceUID": derived_uid("demo", "study"),
    "FrameOfReferenceUID": derived_uid("demo", "frame"),
    "StudyDescription": "Synthetic abdomen",
    "PatientAge": "068Y",
    "PatientSex": "M",
}


def synthetic_study(folder: Path) -> list[Path]:
    files = []
    for number, (phase, (hu, grid)) in enumerate(phantom.phases_with_cyst().items(), 1):
        tags = _SHARED | {"SeriesNumber": number}
        files += write_ct_series(
            Volume.of(hu, grid), folder / phase, f"demo {phase}", "SYNTHETIC", phase, **tags
        )
    return files
