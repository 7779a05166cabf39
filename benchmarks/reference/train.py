"""Have nnU-Net plan, preprocess and briefly train one small model.

    train.py CASE CROPS WORK STEPS

The model folders appear in WORK/results. Only the plans' sizes and the optimiser are changed, so
that a few hundred steps on a CPU give outlines worth comparing.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
from nnunetv2.experiment_planning import plan_and_preprocess_api as api
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

DATASET, PATIENTS = "Dataset001_Crops", 12
WIDTHS = [8, 16, 32, 64]
REGIONS = {"background": 0, "anything": [1, 2, 3, 4, 5, 6], "gland": [1, 4, 5], "arteries": [3]}
Json = dict[str, Any]


def write_dataset(case: str, crops: Path, folder: Path) -> Json:
    dataset: Json = json.loads((crops / "dataset.json").read_bytes()) | {"numTraining": PATIENTS}
    for kind in ("imagesTr", "labelsTr"):
        (folder / kind).mkdir(parents=True)
        for path in sorted((crops / kind).iterdir())[:PATIENTS]:
            shutil.copyfile(path, folder / kind / path.name)
    if case == "regions":
        dataset |= {"labels": REGIONS, "regions_class_order": [2, 4, 3]}
        dataset |= {"channel_names": {"0": "zscore"}}
    if case == "residual":
        dataset |= {"overwrite_image_reader_writer": "NibabelIOWithReorient"}
    (folder / "dataset.json").write_text(json.dumps(dataset))
    return dataset


def shrink(configuration: Json, spacing: list[float], patch: list[int]) -> None:
    """Four narrow stages. In 3D the first works within slices, as for thick-slice data."""
    kernels, strides = [[1, 3, 3]] + [[3, 3, 3]] * 3, [[1, 1, 1], [1, 2, 2], [2, 2, 2], [2, 2, 2]]
    kernels, strides = ([each[-len(patch) :] for each in sizes] for sizes in (kernels, strides))
    configuration.update(spacing=spacing, patch_size=patch, batch_size=2 if len(patch) > 2 else 16)
    if "architecture" not in configuration:
        configuration.update(
            UNet_base_num_features=WIDTHS[0],
            unet_max_num_features=48,
            conv_kernel_sizes=kernels,
            pool_op_kernel_sizes=strides,
            n_conv_per_stage_encoder=[2] * 4,
            n_conv_per_stage_decoder=[2] * 3,
        )
        return
    arguments = configuration["architecture"]["arch_kwargs"]
    arguments.update(n_stages=4, features_per_stage=WIDTHS, kernel_sizes=kernels, strides=strides)
    for key, count in (
        ("n_conv_per_stage", 4),
        ("n_blocks_per_stage", 4),
        ("n_conv_per_stage_decoder", 3),
    ):
        if key in arguments:
            arguments[key] = arguments[key][:count]


def plan(case: str, preprocessed: Path) -> tuple[Json, list[str]]:
    """The plans, and the configurations to train, in order."""
    api.extract_fingerprints([1], num_processes=1, verbose=False)
    planner = "nnUNetPlannerResEncL_torchres" if case == "residual" else "ExperimentPlanner"
    api.plan_experiments([1], planner)
    (path,) = preprocessed.glob("*Plan*.json")
    plans: Json = json.loads(path.read_bytes())
    configurations = plans["configurations"]
    shrink(configurations["2d"], [1.6, 1.6], [48, 64])
    shrink(configurations["3d_fullres"], [3.0, 2.2, 2.2], [24, 32, 48])
    names = ["2d" if case == "2d" else "3d_fullres"]
    if case == "regions":
        plans.update(transpose_forward=[1, 2, 0], transpose_backward=[2, 0, 1])
        shrink(configurations["3d_fullres"], [2.2, 2.2, 3.0], [24, 48, 24])
        configurations["3d_fullres"]["use_mask_for_norm"] = [True]
    if case == "batch-norm":
        arguments = configurations["3d_fullres"]["architecture"]["arch_kwargs"]
        arguments.update(norm_op="torch.nn.BatchNorm3d", nonlin="torch.nn.ReLU")
    if case == "cascade":
        names = ["3d_lowres", "3d_cascade_fullres"]
        configurations[names[0]] = {
            "inherits_from": "3d_fullres",
            "data_identifier": "lowres",
            "spacing": [4.0, 3.1, 3.1],
            "next_stage": names[1],
        }
        configurations[names[1]] = {"inherits_from": "3d_fullres", "previous_stage": names[0]}
    path.write_text(json.dumps(plans))
    api.preprocess([1], plans["plans_name"], names, [1] * len(names))
    return plans, names


def train(plans: Json, dataset: Json, configuration: str, fold: int | str, steps: int) -> None:
    trainer = nnUNetTrainer(
        plans | {"continue_training": False},
        configuration,
        fold,
        dataset,
        device=torch.device("cpu"),
    )
    trainer.num_epochs, trainer.num_iterations_per_epoch = 5, steps // 5
    trainer.num_val_iterations_per_epoch = 1

    def optimisers() -> tuple[object, object]:
        adam = torch.optim.Adam(trainer.network.parameters(), 0.01)
        return adam, torch.optim.lr_scheduler.PolynomialLR(adam, 5)

    trainer.configure_optimizers = optimisers
    trainer.run_training()
    if configuration == "3d_lowres":  # this writes the next stage's input
        trainer.perform_actual_validation()


def main(case: str, crops: Path, work: Path, steps: int) -> None:
    torch.manual_seed(0)
    dataset = write_dataset(case, crops, work / "raw" / DATASET)
    plans, configurations = plan(case, work / "preprocessed" / DATASET)
    folds: list[int | str] = [0, 1] if case == "folds" else ["all"]
    for configuration in configurations:
        for fold in folds:
            train(plans, dataset, configuration, fold, steps)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]))
