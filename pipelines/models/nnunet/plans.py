"""nnU-Net's plans.json, old or new, as a `Plan`."""

import json
from typing import Any

from pydantic import ValidationError

from pipelines.errors import InputError, as_input_error, in_brief
from pipelines.inference.plan import Plan, Resizing, Spline, UNetShape, Window
from pipelines.models.nnunet.labels import Labels
from pipelines.models.nnunet.source import Place, read

Json = dict[str, Any]

MAX_JSON_BYTES = 32 * 2**20
_ENCODER_DEPTHS = {"PlainConvUNet": "n_conv_per_stage", "ResidualEncoderUNet": "n_blocks_per_stage"}
_LEAKS = {"LeakyReLU": 0.01, "ReLU": 0.0}
_NORMS = {f"{kind.title()}Norm{n}d": kind for kind in ("instance", "batch") for n in (2, 3)}
# Any other argument that is set changes the network in a way that is not built here.
_ARGUMENTS = {
    *_ENCODER_DEPTHS.values(),
    *("n_stages", "features_per_stage", "kernel_sizes", "strides", "n_conv_per_stage_decoder"),
    *("conv_op", "conv_bias", "norm_op", "norm_op_kwargs", "nonlin", "nonlin_kwargs"),
    *("dropout_op", "dropout_op_kwargs", "deep_supervision"),  # which only training uses
}
_SCHEMES = {
    "ZScoreNormalization": "z-score",
    "RescaleTo01Normalization": "0 to 1",
    "NoNormalization": "unchanged",
}


class _Unknown(Exception):
    """The plans ask for something that only their authors' code can do."""


def read_json(file: Place) -> Json:
    with as_input_error(f"{file} is not valid JSON", ValueError, RecursionError):
        content = json.loads(read(file, MAX_JSON_BYTES))
    if not isinstance(content, dict):
        raise InputError(f"{file} does not hold keys and values")
    return content


def read_plan(
    folder: Place, name: str, labels: Labels, orientation: str | None
) -> tuple[Plan, str | None]:
    """The configuration of this name with nnU-Net's defaults, and that of its previous stage."""
    file = folder / "plans.json"
    plans = read_json(file)
    try:
        configuration = _resolved(plans["configurations"], name)
        previous = configuration.get("previous_stage")
        return _plan(plans, configuration, labels, orientation), previous and str(previous)
    except _Unknown as error:
        raise InputError(f"{file} asks for {error}, which the node cannot run") from error
    except KeyError as error:
        raise InputError(f"{file} lacks {error}") from error
    except (ValidationError, ValueError, TypeError, IndexError, AttributeError) as error:
        raise InputError(f"{file} is not valid: {in_brief(error)}") from error


def _resolved(configurations: Json, name: str) -> Json:
    merged: Json = {}
    for _ in range(len(configurations) + 1):
        merged = {**configurations[name], **merged}
        if not (name := configurations[name].get("inherits_from")):
            return merged
    raise ValueError("its configurations inherit from each other in a circle")


def _plan(plans: Json, configuration: Json, labels: Labels, orientation: str | None) -> Plan:
    for what, name, usual in (
        ("preprocessor", configuration["preprocessor_name"], "DefaultPreprocessor"),
        ("label manager", plans.get("label_manager", "LabelManager"), "LabelManager"),
    ):
        if name != usual:
            raise _Unknown(f"the unknown {what} {name}")
    flat = 3 - len(configuration["patch_size"])  # 1 for 2D
    keeps_spacing = configuration["resampling_fn_data"] == "no_resampling_hack"
    array_axes = _orientation(plans["image_reader_writer"], orientation)[::-1]
    if sorted(plans["transpose_forward"]) != [0, 1, 2]:
        raise ValueError("transpose_forward is not an order of three axes")
    plan: Json = {
        "classes": labels.outputs,
        "structures": {},
        "region_labels": labels.region_labels,
        "spacing_mm": [None] * 3 if keeps_spacing else [None] * flat + configuration["spacing"],
        "intensity": _intensity(plans, configuration),
        "resizing": Resizing(
            axes="".join(array_axes[axis] for axis in plans["transpose_forward"]),
            image=_spline(configuration, "data"),
            labels=_spline(configuration, "seg"),
            logits=_spline(configuration, "probabilities"),
        ),
        "tile": [1] * flat + configuration["patch_size"],
        "tile_overlap": 0.5,
        "network": _shape(configuration.get("architecture") or _from_old(configuration), flat),
    }
    return Plan(**plan)


def _orientation(reader: str, given: str | None) -> str:
    """Towards where the first, second and third axes of the training files ran."""
    code = (given or "").strip().upper()
    pairs = ("LR", "AP", "SI")
    if code and (len(code) != 3 or not all(set(pair) & set(code) for pair in pairs)):
        raise InputError(f"'{given}' is no orientation: give three letters, such as LPS or RAS")
    if reader.endswith("WithReorient"):
        if code not in ("", "RAS"):
            raise InputError(f"the model's reader, {reader}, turns every image to RAS, not {code}")
        return "RAS"
    if not code:
        raise InputError(
            "nnU-Net does not record how this model's training images were oriented, and a wrong "
            "guess gives wrong labels. Give --orientation: usually LPS if ITK or 3D Slicer "
            "converted them, LAS if dcm2niix did, RAS for TotalSegmentator. nibabel.aff2axcodes "
            "of a training image's affine tells"
        )
    return code


def _intensity(plans: Json, configuration: Json) -> Window | str:
    scheme, *others = configuration["normalization_schemes"]
    if others:
        raise _Unknown(f"{len(others) + 1} input images of each patient")
    if scheme == "CTNormalization":
        found = plans["foreground_intensity_properties_per_channel"]["0"]
        low, high = found["percentile_00_5"], found["percentile_99_5"]
        return Window(low=low, high=high, mean=found["mean"], sd=found["std"])
    if scheme not in _SCHEMES:
        raise _Unknown(f"the unknown normalisation {scheme}")
    masked = scheme == "ZScoreNormalization" and configuration["use_mask_for_norm"][0]
    return "z-score within the body" if masked else _SCHEMES[scheme]


def _spline(configuration: Json, kind: str) -> Spline:
    function = configuration[f"resampling_fn_{kind}"]
    arguments = configuration[f"resampling_fn_{kind}_kwargs"]
    if function == "resample_data_or_seg_to_shape":
        order, thick_order = arguments.get("order", 3), arguments.get("order_z", 0)
        forced = arguments.get("force_separate_z", False)
    elif function in ("resample_torch_fornnunet", "no_resampling_hack"):
        orders = {"linear": 1, "nearest-exact": 0}
        modes = arguments.get("mode", "linear"), arguments.get("aniso_axis_mode", "nearest-exact")
        if unknown := set(modes) - set(orders):
            raise _Unknown(f"the unknown interpolation {unknown.pop()}")
        order, thick_order = (orders[mode] for mode in modes)
        forced = arguments.get("force_separate_z")
    else:
        raise _Unknown(f"the unknown resampling {function}")
    ratio = {None: arguments.get("separate_z_anisotropy_threshold", 3), True: 0, False: None}
    return Spline(order=order, thick_order=thick_order, thick_ratio=ratio[forced])


def _from_old(configuration: Json) -> Json:
    name, depths = configuration["UNet_class_name"], configuration["n_conv_per_stage_encoder"]
    base, limit = configuration["UNet_base_num_features"], configuration["unet_max_num_features"]
    return {
        "network_class_name": name,
        "arch_kwargs": {
            "n_stages": len(depths),
            "features_per_stage": [min(base * 2**n, limit) for n in range(min(len(depths), 99))],
            "kernel_sizes": configuration["conv_kernel_sizes"],
            "strides": configuration["pool_op_kernel_sizes"],
            **dict.fromkeys(_ENCODER_DEPTHS.values(), depths),
            "n_conv_per_stage_decoder": configuration["n_conv_per_stage_decoder"],
            "norm_op": "InstanceNorm3d",
            "nonlin": "LeakyReLU",
        },
    }


def _shape(architecture: Json, flat: int) -> UNetShape:
    def known(name: object, table: dict[str, Any]) -> Any:
        if (last := str(name).rpartition(".")[2]) not in table:
            raise _Unknown(f"an unknown architecture ({name}; known are {', '.join(table)})")
        return table[last]

    depths = known(architecture["network_class_name"], _ENCODER_DEPTHS)
    arguments = architecture["arch_kwargs"]
    if unknown := [name for name, value in arguments.items() if value and name not in _ARGUMENTS]:
        raise _Unknown(f"an unknown architecture (one with {unknown[0]})")
    stages = min(arguments["n_stages"], 99)

    def each(key: str, count: int = stages) -> Any:
        return [arguments[key]] * count if isinstance(arguments[key], int) else arguments[key]

    def triples(key: str) -> Any:
        return [[1] * flat + ([n] * (3 - flat) if isinstance(n, int) else n) for n in each(key)]

    leak = known(arguments["nonlin"], _LEAKS)
    return UNetShape(
        widths=each("features_per_stage"),
        kernels=triples("kernel_sizes"),
        strides=triples("strides"),
        encoder_convs=each(depths),
        decoder_convs=each("n_conv_per_stage_decoder", stages - 1),
        residual=depths == "n_blocks_per_stage",
        norm=known(arguments["norm_op"], _NORMS),
        norm_eps=(arguments.get("norm_op_kwargs") or {}).get("eps", 1e-5),
        leak=(arguments.get("nonlin_kwargs") or {}).get("negative_slope", leak),
    )
