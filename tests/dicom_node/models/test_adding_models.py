"""`models add`, `use`, `remove` and `check`."""

import json
import os
import pickle
import shutil
import stat
import zipfile
from pathlib import Path

import numpy as np
import pydicom
import pytest
import torch
from PIL import Image

from dicom_node.config.loading import load_settings
from dicom_node.models.cache import models_for
from dicom_node.models.store import ModelStore
from pipelines import nifti
from pipelines.errors import InputError
from pipelines.models.folder import (
    BUNDLED,
    WEIGHTS,
    Plans,
    content_version,
    peek_card,
    read_plan,
    write_card,
)
from pipelines.models.nnunet.labels import Labels, parse_label_map
from pipelines.subregion.pipeline import subregion_model
from pipelines.training.metrics import dice
from tests.dicom_node.cli.test_commands import STUDY, result
from tests.support.commands import invoke
from tests.support.nnunet_folders import edit_checkpoint, edit_json, write_folder, zipped
from tests.support.peers import dciodvfy_errors, storescu

GLAND = ("--role", "gland", "--orientation", "LPS")
BUNDLED_IDS = [str(peek_card(BUNDLED / role).id) for role in ("gland", "subregion")]


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "Dataset007_Mine" / "nnUNetTrainer__nnUNetPlans__3d_fullres")


def installed():
    files = [p for p in Path("data/models").rglob("*") if not p.name.endswith(".lock")]
    return {path: path.is_file() and path.read_bytes() for path in files}


def outliner(name):
    return read_plan(Path("data/models", name), Plans).root["outliner"]


def analysed(study):
    Path("config.yaml").write_text("routing: {pdac: {enabled: false}, pcn: {enabled: false}}")
    invoke("run", study[0].parent, "--out", "out")
    return result(STUDY)["pipelines"]["subregion"]


def test_a_model_is_used_only_once_it_is_chosen_and_each_result_names_it(folder, study):
    invoke("models", "add", folder, *GLAND)
    assert stat.S_IMODE(Path("data").stat().st_mode) == 0o700
    before = analysed(study)
    assert before["models"] == BUNDLED_IDS
    assert "models use bundled --role gland" in invoke("models", "use", "Dataset007_Mine").output
    mine, after = peek_card(Path("data/models/dataset007_mine")).id, analysed(study)
    assert after["models"] == [str(mine), *BUNDLED_IDS]  # the bundled one locates for it
    volumes = [entry["measurements"]["Pancreas"]["volume_ml"] for entry in (before, after)]
    assert volumes[1] == pytest.approx(volumes[0], rel=0.1) and volumes[1] != volumes[0]
    for name in ("anatomy-seg", "measurements-sr", "summary-sr"):
        path = Path("out", STUDY, f"{name}.dcm")
        equipment = pydicom.dcmread(path).ContributingEquipmentSequence
        assert tuple(mine) in [(e.ManufacturerModelName, e.SoftwareVersions) for e in equipment]
        assert dciodvfy_errors(path) == []
    settings = load_settings(None)
    assert models_for(settings).gland is models_for(settings).gland

    with pytest.raises(InputError, match="is in use"):
        invoke("models", "remove", "dataset007_mine")
    invoke("models", "use", "bundled", "--role", "Gland")
    invoke("models", "remove", "dataset007_mine")
    assert analysed(study) == before
    history = invoke("models", "list").output.partition("Changes of use")[2].splitlines()
    assert mine.version in history[3] and "bundled" in history[4]


def test_a_running_node_takes_a_new_model_at_the_next_study(node, folder, study):
    node.start()
    storescu(node.port, study)
    node.reaches("sent")
    node.cli("models", "add", folder, *GLAND, "--name", "mine")
    node.cli("models", "use", "mine")
    node.cli("rerun", STUDY)
    node.reaches("sent", runs=2)
    saved = sorted((node.folder / "data" / "results").glob("*/*/result.json"))
    models = [json.loads(p.read_text())["pipelines"]["subregion"]["models"][0] for p in saved]
    assert [model.split()[0] for model in models] == ["gland-ct", "mine"]


def test_a_chosen_model_that_is_damaged_fails_the_study_and_no_other_stands_in(folder, study):
    invoke("models", "add", folder, *GLAND, "--name", "mine")
    invoke("models", "use", "mine")
    os.truncate("data/models/mine/weights.safetensors", 1000)
    assert "not the one that the card describes" in invoke("check", status=1).output
    invoke("run", study[0].parent, "--out", "out", status=1)
    assert result(STUDY)["objects"] == []


def test_a_network_that_knows_the_parts_can_divide_the_gland(tmp_path, study):
    labels = {"background": 0, "Pancreas head": 1, "Pancreas body": 2, "Pancreas tail": 3}
    for name, sources in (("blind", (0, None, None, None)), ("heady", (0, 1, None, None))):
        write_folder(tmp_path / name, labels=labels, sources=sources)
        invoke("models", "add", name, "--role", "subregion", "--orientation", "lps")
    invoke("models", "use", "blind")
    assert "disagree" in analysed(study)["reason"]
    invoke("models", "use", "heady")
    entry = analysed(study)
    assert "no pancreas body" in entry["reason"] and entry["models"][-1].startswith("heady")


def test_check_draws_a_picture_and_labels_that_lie_on_the_gland(folder, abdomen, study):
    hu, grid, pancreas = abdomen
    nifti.write_array(hu, grid, Path("scan.nii.gz"))
    invoke("models", "add", folder, *GLAND, "--name", "mine")
    invoke("models", "add", folder, *GLAND[:3], "RAI", "--name", "turned")
    scores = {}
    for name in ("mine", "turned", "gland-ct"):
        invoke("models", "check", name, "scan.nii.gz")
        scores[name] = dice(nifti.read_array(Path(f"check-{name}/labels.nii.gz"))[0] == 1, pancreas)
    assert scores["mine"] > 0.7 and scores["gland-ct"] > 0.7
    assert scores["turned"] < scores["mine"] - 0.1
    picture = np.asarray(Image.open("check-mine/overlay.png")).astype(int)
    assert (np.ptp(picture[100:1100], axis=2) > 100).sum() > 2000
    output = invoke("models", "check", BUNDLED_IDS[1].split()[0], study[0].parent).output
    assert "Pancreas tail" in output
    with pytest.raises(InputError, match="has no series.*not asked for"):
        invoke("models", "check", "mine", study[0].parent, "--series", 99)


def test_a_zip_or_a_parent_folder_gives_the_same_model(folder, tmp_path):
    (folder.parent / "__MACOSX").mkdir()
    (folder.parent / "__MACOSX" / "plans.json").write_text("")
    (folder / "dataset.json").write_bytes((folder / "dataset.json").read_text().encode("utf-8-sig"))
    forms = [
        folder,
        folder.parent,
        zipped(folder.parent, tmp_path / "nested.zip"),
        zipped(folder, tmp_path / "flat.ZIP", root=folder),
    ]
    for number, path in enumerate(forms):
        invoke("models", "add", path, *GLAND, "--name", f"m{number}")
    versions = {peek_card(path).version for path in ModelStore(Path("data")).installed().values()}
    assert len(versions) == 1


def test_the_nodes_own_kind_of_folder_is_added_as_it_is(tmp_path):
    shutil.copytree(BUNDLED / "subregion", "parts")
    with pytest.raises(InputError, match="there already"):
        invoke("models", "add", "parts")
    with pytest.raises(InputError, match="cannot fill the role gland"):
        invoke("models", "add", "parts", "--name", "copy", "--role", "gland")
    invoke("models", "add", zipped(Path("parts"), "parts.zip"), "--name", "copy")
    invoke("models", "use", "copy")
    assert subregion_model(models_for(load_settings(None))).id == (
        "copy",
        BUNDLED_IDS[1].split()[1],
    )


def test_folds_mirroring_and_tile_step_are_as_asked(tmp_path):
    write_folder(tmp_path / "m", folds=(0, 1, 2, "all"))
    invoke("models", "add", "m", *GLAND)
    assert (outliner("m").folds, outliner("m").mirror_axes) == (("fold_0", "fold_1", "fold_2"), ())
    options = "--folds", "2, ALL", "--mirror", "--tile-step", 0.75
    invoke("models", "add", "m", *GLAND, "--name", "n", *options)
    plan = outliner("n")
    assert plan.folds == ("fold_2", "fold_all")
    assert (plan.mirror_axes, plan.tile_overlap) == ((0, 1, 2), 0.25)


class _RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def _truncated(folder):
    archive = zipped(folder, Path("cut.zip"))
    os.truncate(archive, archive.stat().st_size // 2)
    return archive


def _flipped_bit(folder):
    content = bytearray(zipped(folder, Path("bad.zip")).read_bytes())
    content[len(content) // 2] ^= 1
    Path("bad.zip").write_bytes(content)
    return "bad.zip"


def _with_member(name):
    def spoil(folder):
        with zipfile.ZipFile(zipped(folder, Path("m.zip")), "a") as archive:
            archive.writestr(name, "")
        return "m.zip"

    return spoil


def _configured(**changes):
    return lambda folder: edit_json(
        folder / "plans.json", lambda plans: plans["configurations"]["3d_fullres"].update(changes)
    )


def _built(**changes):
    def change(plans):
        architecture = plans["configurations"]["3d_fullres"]["architecture"]
        (architecture if "network_class_name" in changes else architecture["arch_kwargs"]).update(
            changes
        )

    return lambda folder: edit_json(folder / "plans.json", change)


def _weights(changes):
    return lambda folder: edit_checkpoint(folder, lambda c: c["network_weights"].update(changes))


def _labelled(**labels):
    return lambda folder: edit_json(folder / "dataset.json", lambda d: d["labels"].update(labels))


def _written(name, content):
    return lambda folder: (folder / name).write_bytes(content) and None


CHECKPOINT = "fold_0/checkpoint_final.pth"
FAULTS = {
    "truncated": _truncated,
    "cannot be unpacked: Bad CRC": _flipped_bit,
    "'../evil', which leaves": _with_member("../evil"),
    "'/tmp/evil', which leaves": _with_member("/tmp/evil"),
    "evil', which leaves": _with_member("a\\..\\..\\evil"),
    r"wants to run code \(posix.mkdir": lambda f: edit_checkpoint(
        f, lambda c: c.update(x=_RunsCode())
    ),
    "bare pickle": _written(CHECKPOINT, pickle.dumps(_RunsCode())),
    "is truncated": lambda f: os.truncate(f / CHECKPOINT, 99999),
    "not an nnU-Net v2 checkpoint": lambda f: torch.save({"state_dict": {}}, f / CHECKPOINT),
    "fold 1 is missing": lambda f: shutil.copytree(f / "fold_0", f / "fold_2") and None,
    "fold 1 of .* is missing its checkpoint_final": lambda f: (f / "fold_1").mkdir(),
    "has no fold": lambda f: shutil.rmtree(f / "fold_0"),
    "holds no plans.json": lambda f: (f / "plans.json").unlink(),
    "nnU-Net v1": lambda f: (f / "plans.json").rename(f / "plans.pkl") and None,
    "dataset.json is missing": lambda f: (f / "dataset.json").unlink(),
    "not valid JSON": _written("plans.json", b"[" * 100_000),
    "unknown architecture .*UMamba": _built(network_class_name="nets.UMamba"),
    "unknown architecture .*nonlin_first": _built(nonlin_first=True),
    "unknown architecture .*GELU": _built(nonlin="torch.nn.GELU"),
    "not the architecture of its plans: it lacks": _built(n_conv_per_stage=4),
    "not the architecture of its plans: it also has": _weights({"mamba.A": torch.ones(1)}),
    "parameters": _built(features_per_stage=4096, n_conv_per_stage=30),
    "diverged": _weights({"decoder.transpconvs.0.bias": torch.full((64,), torch.nan)}),
    "unknown preprocessor": _configured(preprocessor_name="Mine"),
    "2 input images": _configured(normalization_schemes=["CTNormalization"] * 2),
    "in a circle": _configured(inherits_from="3d_fullres"),
    "first stage.* is not beside it": _configured(previous_stage="3d_lowres"),
    "over .* voxels": _configured(patch_size=[4096] * 3),
    "spacing_mm": _configured(spacing=[0, 1, 1]),
    "labels do not match the weights": _labelled(pancreatic_duct=4),
    "not numbered 1, 2, 3": _labelled(pancreatic_duct=9),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_model_is_refused_with_its_cause_and_changes_nothing(folder, cause):
    invoke("models", "add", folder, *GLAND, "--name", "good")
    invoke("models", "use", "good")
    before, path = installed(), FAULTS[cause](folder) or folder
    with pytest.raises(InputError, match=cause):
        invoke("models", "add", path, *GLAND, "--name", "bad")
    assert installed() == before
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "options, cause",
    [
        ((*GLAND, "--label", "pancreas=7"), "no such label, only pancreas 1, veins 2"),
        ((*GLAND, "--label", "pancreas=2"), "calls that 'veins'"),
        ((*GLAND, "--label", "pancreas=0"), "no such label"),
        ((*GLAND, "--label", "pankreas=1"), "names 'pankreas'"),
        ((*GLAND, "--checkpoint", "/x/fold_0/checkpoint_final.pth"), "name within each fold"),
        ((*GLAND, "--label", "1"), "write it as"),
        ((*GLAND, "--name", "../up"), "cannot name a model"),
        ((*GLAND, "--folds", "0,3"), "fold 3 is missing"),
        ((*GLAND, "--configuration", "2d"), "configuration 3d_fullres, not 2d"),
        (("--role", "pdac", "--orientation", "LPS"), "role pdac, which needs tumour"),
        (("--role", "gland-mr", "--orientation", "LPS"), "is for MR"),
        (("--role", "gland"), "Give --orientation"),
        (("--role", "gland", "--orientation", "LRS"), "no orientation"),
        ((), "with --role"),
    ],
)
def test_options_that_do_not_fit_the_model_are_refused(folder, options, cause):
    with pytest.raises(InputError, match=cause):
        invoke("models", "add", folder, *options)
    assert installed() == {}


@pytest.mark.parametrize("role", ["gland", "subregion", "lesion-kind"])
def test_weights_that_do_not_fit_their_plan_are_refused_before_a_study_needs_them(tmp_path, role):
    folder = shutil.copytree(BUNDLED / role, tmp_path / "mine")
    shutil.copy(BUNDLED / "adpkd" / WEIGHTS, folder)
    write_card(folder, peek_card(folder).model_copy(update={"version": content_version(folder)}))
    with pytest.raises(InputError, match="does not fit its plan"):
        invoke("models", "add", folder, "--name", "mine")
    assert installed() == {}


@pytest.mark.parametrize(
    "options",
    [
        ["pancreas=4,5", "tumour=1"],
        ["Pancreas = 4 + 5; Tumor: 1"],
        ["pancreas=4 5 tumor=mass"],
        ["tumour=1,pancreas=Normal tissue,5,"],
    ],
)
def test_a_label_map_means_the_same_however_it_is_typed(options):
    labels = Labels(
        labels={"background": 0, "mass": 1, "a": 2, "b": 3, "normal_tissue": 4, "c": "5"}
    )
    assert labels.structures(parse_label_map(options)) == {"pancreas": (4, 5), "tumour": (1,)}


def test_mapping_one_label_does_not_drop_those_whose_names_are_plain():
    labels = Labels(labels={"pancreas_tumor": 1, "normal": 2, "Pancreatic duct": 3, "body": 4})
    expected = {"pancreas": (2,), "tumour": (1,), "pancreatic_duct": (3,)}
    assert labels.structures({"pancreas": [2]}) == expected


def test_a_tumour_label_among_other_organs_is_not_taken_for_the_pancreass():
    own = {"background": 0, "pancreas": 1, "tumor": 2}
    assert Labels(labels=own).structures({}) == {"pancreas": (1,), "tumour": (2,)}
    with pytest.raises(InputError, match="'tumor' may or may not belong"):
        Labels(labels=own | {"liver": 3}).structures({})
