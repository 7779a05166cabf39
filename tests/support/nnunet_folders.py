"""Model folders in nnU-Net's layout, holding the bundled gland networks, so that they outline."""

import json
import zipfile

import numpy as np
import torch
from safetensors.torch import load_file

from pipelines.models.folder import BUNDLED, WEIGHTS, Plans, read_plan

PLANS = read_plan(BUNDLED / "gland", Plans).root
LABELS = {"background": 0, "pancreas": 1, "veins": 2, "arteries": 3}


def write_folder(
    folder,
    network="outliner",
    labels=LABELS,
    sources=(0, 1, 2, 3),
    folds=(0,),
    checkpoint="checkpoint_final.pth",
    ras=False,
):
    """`sources` gives the bundled network's class for each output; None never wins."""
    plan, shape = PLANS[network], PLANS[network].network
    arguments = {
        "n_stages": len(shape.widths),
        "features_per_stage": shape.widths,
        "kernel_sizes": 3,
        "strides": shape.strides,
        "n_conv_per_stage": shape.encoder_convs,
        "n_conv_per_stage_decoder": 1,
        "norm_op": "torch.nn.modules.batchnorm.BatchNorm3d",
        "nonlin": "torch.nn.LeakyReLU",
    }
    name = "dynamic_network_architectures.architectures.unet.PlainConvUNet"
    configuration = {
        "preprocessor_name": "DefaultPreprocessor",
        "spacing": plan.spacing_mm,
        "patch_size": plan.tile,
        "normalization_schemes": ["CTNormalization"],
        "use_mask_for_norm": [False],
        "architecture": {"network_class_name": name, "arch_kwargs": arguments},
    }
    for kind, order in (("data", 3), ("seg", 1), ("probabilities", 1)):
        configuration[f"resampling_fn_{kind}"] = "resample_data_or_seg_to_shape"
        configuration[f"resampling_fn_{kind}_kwargs"] = {"order": order, "force_separate_z": None}
    window = {"percentile_00_5": -120, "percentile_99_5": 200, "mean": 40, "std": 80}
    plans = {
        "image_reader_writer": "NibabelIOWithReorient" if ras else "SimpleITKIO",
        "transpose_forward": [0, 1, 2],
        "foreground_intensity_properties_per_channel": {"0": window},
        "configurations": {"3d_fullres": configuration},
    }
    folder.mkdir(parents=True)
    (folder / "plans.json").write_text(json.dumps(plans))
    (folder / "dataset.json").write_text(json.dumps({"labels": labels}))

    weights = {}
    for name, tensor in load_file(BUNDLED / "gland" / WEIGHTS).items():
        if name.startswith(network):
            if ".seg_layers." in name:
                never = tensor[0] * 0 - (99 if name.endswith("bias") else 0)
                tensor = torch.stack([never if n is None else tensor[n] for n in sources])
            turned = tensor.flip(3, 4) if ras and tensor.ndim == 5 else tensor
            weights[name.removeprefix(f"{network}.")] = turned
    for fold in folds:
        (folder / f"fold_{fold}").mkdir()
        content = {
            "network_weights": weights,
            "trainer_name": "nnUNetTrainer",
            "init_args": {"configuration": "3d_fullres", "device": torch.device("cpu")},
            "logging": {"dice": [np.float32(0.5), np.arange(3.0), np.int64(1), np.True_]},
            "inference_allowed_mirroring_axes": (0, 1, 2),
        }
        torch.save(content, folder / f"fold_{fold}" / checkpoint)
    return folder


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def edit_checkpoint(folder, change):
    path = folder / "fold_0" / "checkpoint_final.pth"
    content = torch.load(path, weights_only=False)
    change(content)
    torch.save(content, path)


def zipped(folder, archive, root=None):
    with zipfile.ZipFile(archive, "w") as file:
        for path in sorted(folder.rglob("*")):
            if path.is_file():
                file.write(path, path.relative_to(root or folder.parent))
    return archive
