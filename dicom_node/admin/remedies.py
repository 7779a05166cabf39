"""What an administrator does about each kind of error."""

from typing import NamedTuple

from storage.error_kinds import ErrorKind


class Remedy(NamedTuple):
    title: str
    advice: str  # commands and settings are between backticks


REMEDIES = {
    ErrorKind.CONNECTION_REFUSED: Remedy(
        "A connection was rejected or aborted",
        "If the caller is yours, compare its AE titles, address and TLS settings with `peers` in "
        "the configuration, and have it send again.",
    ),
    ErrorKind.IMAGE_REFUSED: Remedy(
        "An image was refused",
        "The node did not store it. Have the cause put right at the sender, and send it again.",
    ),
    ErrorKind.NO_ROOM: Remedy(
        "Images could not be stored",
        "Free some space under `data_dir`, or repair its disk. Then make sure that the sender "
        "has sent the images again.",
    ),
    ErrorKind.IMAGE_UNUSABLE: Remedy(
        "A stored image could not be used",
        "The study is analysed without it. If it is needed, send it again from the PACS.",
    ),
    ErrorKind.SEG_DROPPED: Remedy(
        "A segmentation was not kept as a reference outline",
        "The study's results are not affected. If the outline is wanted, export it again as a "
        "DICOM SEG of that study, and send it.",
    ),
    ErrorKind.STUDY_NOT_LOGGED: Remedy(
        "A study could not be entered in the log",
        "Its images are stored, and the node tries again. If this repeats, check that the node's "
        "user can read the study's folder in the spool.",
    ),
    ErrorKind.STUDY_HELD: Remedy(
        "A study has images of several patients",
        "Open the study and choose whose images to keep, or send it again corrected.",
    ),
    ErrorKind.ANALYSIS_FAILED: Remedy(
        "An analysis failed",
        "Put the cause right; `pancreas-node check` tests the models. Then open the study and "
        "press Rerun.",
    ),
    ErrorKind.ANALYSIS_CRASHED: Remedy(
        "The analysis process died",
        "The node tries again by itself. If this repeats, look for a lack of memory on that host.",
    ),
    ErrorKind.WORKER_UNFIT: Remedy(
        "A worker takes no studies",
        "Put the cause right on its host, where `pancreas-node check` tests its configuration.",
    ),
    ErrorKind.RELOAD_FAILED: Remedy(
        "The configuration was not reloaded",
        "Correct the file and reload it again. The node goes on with the settings that it had.",
    ),
    ErrorKind.WORKER_LOST: Remedy(
        "A worker was lost",
        "Its studies were queued again. If the Overview does not show it back, restart it.",
    ),
    ErrorKind.DELIVERY_OVERDUE: Remedy(
        "Results are overdue at a peer",
        "The node keeps trying. `pancreas-node check` tests the link, and `pancreas-node cancel` "
        "ends the attempts.",
    ),
    ErrorKind.MESSAGE_OVERDUE: Remedy(
        "The RIS refuses a message, or does not answer",
        "Later messages for its study or accession wait behind it, so pass on an urgent finding "
        "yourself. Have the cause put right in the RIS, then open the study and press Resend. To "
        "drop the message, use `pancreas-node cancel STUDY_UID --peer RIS`.",
    ),
    ErrorKind.DELIVERY_FAILED: Remedy(
        "Results did not reach a peer",
        "Put the cause right at the peer or under `peers`. Then open the study and press Resend.",
    ),
    ErrorKind.MISIDENTIFIED_RESULTS: Remedy(
        "Results went out under the wrong patient or study",
        "Delete that version's series in the PACS, unless it has `send_rejections`. The study's "
        "page lists what was sent.",
    ),
    ErrorKind.NOTE_REFUSED: Remedy(
        "A rejection note was refused",
        "Its images are still in use. Ask the sender what was meant, and if they are to go, use "
        "`pancreas-node withdraw`.",
    ),
    ErrorKind.REJECTED_IMAGE_CAME: Remedy(
        "Images came that were rejected as another patient's or order's",
        "They are stored, but not analysed. If the PACS has corrected them and kept their UIDs, "
        "use `pancreas-node withdraw STUDY_UID --undo`. If they only came after their rejection "
        "note, nothing needs doing.",
    ),
    ErrorKind.CASE_REJECTED: Remedy(
        "An urgent or signed case was rejected",
        "Tell whoever acted on it. Find out whose images they are, and have the PACS send them "
        "under the right patient, so that the finding is read again. If they keep their UIDs, "
        "then use `pancreas-node withdraw STUDY_UID --undo`.",
    ),
    ErrorKind.RIS_NOT_TOLD: Remedy(
        "The RIS was not told of a result or a withdrawal",
        "Correct the study in the PACS and send it again, or put the RIS right by hand.",
    ),
    ErrorKind.FETCH_FAILED: Remedy(
        "A search or retrieval in the PACS failed",
        "Check that the PACS is up and lets this node query and retrieve. If the node has given "
        "up, ask again with `pancreas-node fetch`.",
    ),
    ErrorKind.COMPARISON_FAILED: Remedy(
        "A comparison with earlier studies is missing or out of date",
        "Open the study and press Rerun. If its images are gone, first send it again.",
    ),
    ErrorKind.OTHER: Remedy(
        "Other errors", "The message gives the cause, and the study's page shows what followed."
    ),
}
