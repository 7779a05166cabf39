"""The kinds of error, by which the Errors page groups the log's errors and finds their remedy."""

from enum import StrEnum


class ErrorKind(StrEnum):
    """The values are stored. Each needs a row in `dicom_node/admin/remedies.py`."""

    CONNECTION_REFUSED = "connection_refused"
    IMAGE_REFUSED = "image_refused"
    NO_ROOM = "no_room"
    IMAGE_UNUSABLE = "image_unusable"
    SEG_DROPPED = "seg_dropped"
    STUDY_NOT_LOGGED = "study_not_logged"
    STUDY_HELD = "study_held"
    ANALYSIS_FAILED = "analysis_failed"
    ANALYSIS_CRASHED = "analysis_crashed"
    WORKER_UNFIT = "worker_unfit"
    WORKER_LOST = "worker_lost"
    RELOAD_FAILED = "reload_failed"
    DELIVERY_OVERDUE = "delivery_overdue"
    MESSAGE_OVERDUE = "message_overdue"
    DELIVERY_FAILED = "delivery_failed"
    MISIDENTIFIED_RESULTS = "misidentified_results"
    RIS_NOT_TOLD = "ris_not_told"
    NOTE_REFUSED = "note_refused"
    REJECTED_IMAGE_CAME = "rejected_image_came"
    CASE_REJECTED = "case_rejected"
    FETCH_FAILED = "fetch_failed"
    COMPARISON_FAILED = "comparison_failed"
    OTHER = "other"  # also each error that release 0.1.0 logged
