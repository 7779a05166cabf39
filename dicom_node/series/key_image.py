"""How a report names a source image."""

from dicom_node.results.summary import KeyImage
from dicom_node.series.files import text
from dicom_node.series.frames import Frame


def key_image_of(frame: Frame, point: tuple[float, float, float] | None = None) -> KeyImage:
    return KeyImage(
        series_uid=text(frame.header, "SeriesInstanceUID"),
        instance_uid=text(frame.header, "SOPInstanceUID"),
        series_number=text(frame.header, "SeriesNumber"),
        image_number=text(frame.header, "InstanceNumber"),
        frame_number=frame.index + 1 if frame.is_enhanced else None,
        point=point,
    )
