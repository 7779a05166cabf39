"""Choosing a GPU and training on it, with stand-ins where there is none."""

from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from typer.testing import CliRunner

from dicom_node.cli import app
from dicom_node.config.settings import Settings
from dicom_node.models.cache import compute_for
from pipelines.errors import InputError
from pipelines.inference.device import choose_device
from pipelines.models.folder import BUNDLED, SEGMENTER, Plans, read_plan
from pipelines.training.cases import GLAND
from pipelines.training.losses import dice_and_cross_entropy
from pipelines.training.partial_labels import LESIONS, PartialLabelLoss

V100, RTX_4090, H100, FUTURE = (7, 0), (8, 9), (9, 0), (13, 0)
BUILD = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]
META = torch.device("meta")


@pytest.fixture
def with_gpus(monkeypatch):
    def install(gpus, build=BUILD):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(gpus))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: gpus[index])
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla V100")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: build)

    return install


@pytest.mark.parametrize(
    "gpus, build, device",
    [
        ([], BUILD, "cpu"),
        ([V100], [*BUILD, "compute_120"], "cpu"),
        ([V100], ["sm_70"], "cuda"),
        ([RTX_4090], BUILD, "cuda"),
        ([V100, H100], BUILD, "cuda:1"),
        ([FUTURE], BUILD, "cpu"),
        ([FUTURE], [*BUILD, "compute_120"], "cuda"),
        ([(10, 3)], ["sm_100a"], "cpu"),
        ([H100], ["gfx90a"], "cuda"),
    ],
)
def test_auto_takes_only_a_gpu_that_the_build_has_kernels_for(with_gpus, gpus, build, device):
    with_gpus(gpus, build)
    assert str(choose_device()) == device


def test_a_gpu_that_is_named_and_has_no_kernels_is_refused(with_gpus):
    with_gpus([V100])
    with pytest.raises(InputError, match="no kernels for the Tesla V100"):
        choose_device("cuda")


@pytest.mark.parametrize(
    "command",
    [
        *(f"train {role} --out new" for role in ("gland", "subregion", "pdac", "lesions")),
        *(f"train {role}" for role in ("lesion-kind", "thresholds", "adpkd", "gland-mr")),
        *(f"evaluate {role}" for role in ("gland", "subregion", "lesions", "adpkd", "gland-mr")),
    ],
)
def test_training_and_scoring_take_the_device_from_the_config(with_gpus, command):
    with_gpus([H100])
    Path("site.yaml").write_text("analysis: {device: 'cuda:3'}")
    with pytest.raises(InputError, match="device is cuda:3"):
        CliRunner().invoke(app, [*command.split(), ".", "-c", "site.yaml"], catch_exceptions=False)


class WithoutOuterProducts(TorchDispatchMode):
    """On CUDA, PyTorch hands just these to Triton, which needs a C compiler on the host."""

    def __torch_dispatch__(self, function, _types, arguments=(), options=None):
        assert function is not torch.ops.aten.bmm.default or arguments[0].shape[2] > 1
        return function(*arguments, **options or {})


@pytest.mark.parametrize("patches", [1, 2])
@pytest.mark.parametrize("hides_classes", [False, True])
def test_dice_and_cross_entropy_needs_no_triton(patches, hides_classes):
    logits = torch.empty(patches, 3, 4, 5, 6, device=META, requires_grad=True)
    target = torch.empty(patches, 4, 5, 6, device=META, dtype=torch.long)
    stands_for = torch.empty(patches, 3, 3, device=META) if hides_classes else None
    with WithoutOuterProducts():
        dice_and_cross_entropy(logits, target, torch.empty(3, device=META), stands_for).backward()


@pytest.mark.parametrize("by_patch", [{}, {LESIONS: 1.0}])
def test_the_loss_for_partial_labels_needs_no_triton(by_patch):
    plan = read_plan(BUNDLED / "pdac", Plans).root[SEGMENTER]
    loss = PartialLabelLoss(plan, {GLAND: 1.0}, by_patch, META)
    logits = torch.empty(2, len(plan.classes), 4, 5, 6, device=META, requires_grad=True)
    with WithoutOuterProducts():
        loss(logits, torch.empty(2, 4, 5, 6, device=META, dtype=torch.int32)).backward()


@pytest.mark.parametrize("quota, threads", [(3, 3), (64, 8)])
def test_the_threads_keep_to_a_containers_quota(monkeypatch, quota, threads):
    before = torch.get_num_threads()
    monkeypatch.setattr("joblib.cpu_count", lambda: quota)
    torch.set_num_threads(8)
    try:
        compute_for(Settings())
        assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
