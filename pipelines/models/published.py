"""The published models that `models pull` knows."""

from dataclasses import dataclass

from pipelines.models.folder import LOCATOR, SEGMENTER, Card, Phase
from pipelines.models.nnunet.labels import LabelMap
from pipelines.models.nnunet.options import Options


@dataclass(frozen=True)
class Archive:
    url: str
    options: Options
    md5: str | None = None

    @property
    def file_name(self) -> str:
        return self.url.rpartition("/")[2]


@dataclass(frozen=True)
class Published:
    name: str
    role: str
    licence: str
    source: str
    limits: tuple[str, ...]
    archives: dict[str, Archive]  # by the name of the network
    phases: tuple[Phase, ...] = ()

    @property
    def card(self) -> Card:
        return Card(
            name=self.name,
            role=self.role,
            version="",
            licence=self.licence,
            data="real",
            training="",
            phases=list(self.phases),
            sources=[self.source, *(archive.url for archive in self.archives.values())],
            limits=[*self.limits, "Its authors' figures were not measured through this node."],
        )


def _total_segmentator(tag: str, name: str, labels: LabelMap) -> Archive:
    return Archive(
        f"https://github.com/wasserth/TotalSegmentator/releases/download/{tag}-weights/{name}.zip",
        Options(labels, "RAS", "3d_fullres", ("0",), tile_step=0.8, linear=True),
    )


def _panorama(name: str, md5: str, checkpoint: str, labels: LabelMap) -> Archive:
    return Archive(
        f"https://zenodo.org/records/11160381/files/{name}.zip",
        Options(labels, "LPS", "3d_fullres", tuple("01234"), checkpoint),
        md5,
    )


_ORGANS = {
    "spleen": [1],
    "kidney_right": [2],
    "kidney_left": [3],
    "gallbladder": [4],
    "liver": [5],
    "pancreas": [7],
    "adrenal_right": [8],
    "adrenal_left": [9],
}
_TOTAL_SEGMENTATOR = "TotalSegmentator (Wasserthal et al.), github.com/wasserth/TotalSegmentator"

PUBLISHED = {
    model.name: model
    for model in (
        Published(
            "totalsegmentator-ct",
            "gland",
            "Apache-2.0",
            _TOTAL_SEGMENTATOR,
            ("It has no label for pancreatic lesions or ducts.",),
            {
                LOCATOR: _total_segmentator(
                    "v2.0.0", "Dataset298_TotalSegmentator_total_6mm_1559subj", {"pancreas": [7]}
                ),
                SEGMENTER: _total_segmentator(
                    "v2.0.0",
                    "Dataset291_TotalSegmentator_part1_organs_1559subj",
                    _ORGANS | {"duodenum": [19]},
                ),
                "vessels": _total_segmentator(
                    "v2.0.0",
                    "Dataset293_TotalSegmentator_part3_cardiac_1559subj",
                    {"aorta": [2], "portal_vein": [14]},
                ),
            },
        ),
        Published(
            "totalsegmentator-mr",
            "gland-mr",
            "Apache-2.0",
            _TOTAL_SEGMENTATOR,
            ("It has no label for pancreatic lesions or ducts.",),
            {
                # At 3 mm, as in TotalSegmentator itself, whose 6 mm MR model locates too poorly.
                LOCATOR: _total_segmentator(
                    "v2.5.0", "Dataset852_TotalSegMRI_total_3mm_1088subj", {"pancreas": [7]}
                ),
                SEGMENTER: _total_segmentator(
                    "v2.5.0",
                    "Dataset850_TotalSegMRI_part1_organs_1088subj",
                    _ORGANS | {"duodenum": [14], "aorta": [23], "portal_vein": [25]},
                ),
            },
        ),
        Published(
            "panorama",
            "pdac",
            "CC BY-NC 4.0 (non-commercial use only)",
            "The PANORAMA challenge's baseline, github.com/DIAGNijmegen/PANORAMA_baseline",
            ("For portal-phase CT.", "That its training images were LPS is assumed."),
            {
                LOCATOR: _panorama(
                    "Dataset103_PANORAMA_baseline_Pancreas_Segmentation",
                    "d4c7e9666157e712f90649086ed395a5",
                    "checkpoint_final.pth",
                    {"pancreas": [1]},
                ),
                SEGMENTER: _panorama(
                    "Dataset104_PANORAMA_baseline_PDAC_Detection",
                    "ae1bc3ff68e4e0b9f7fa15afca339cf8",
                    "checkpoint_best_panorama.pth",
                    {
                        "tumour": [1],
                        "veins": [2],
                        "arteries": [3],
                        "pancreas": [4],
                        "pancreatic_duct": [5],
                        "bile_duct": [6],
                    },
                ),
            },
            phases=("portal",),
        ),
    )
}
