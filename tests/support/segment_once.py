"""The bundled networks' outputs, kept on disk, so that all the tests segment each scan once."""

import hashlib
import os

import pytest
import torch

from pipelines.inference.device import CPU
from pipelines.inference.sliding_window import SlidingWindow
from pipelines.models.folder import BUNDLED, Plans, read_plan


@pytest.fixture(scope="session", autouse=True)
def segment_once(tmp_path_factory):
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "segmented"
    folder.mkdir(exist_ok=True)
    roles = ("gland", "pdac", "lesions")
    plans = [plan for role in roles for plan in read_plan(BUNDLED / role, Plans).root.values()]
    run = SlidingWindow.run

    def once(self, image, reduce, timings, first_index=None):
        if self.plan not in plans or self.compute.device != CPU:
            return run(self, image, reduce, timings, first_index)
        key = hashlib.sha256(repr((self.plan, self.compute, image.shape, first_index)).encode())
        for tensor in (image, *(network.head.weight for network in self.networks)):
            key.update(tensor.detach().cpu().numpy().tobytes())
        if not (file := folder / key.hexdigest()).exists():
            draft = folder / f"draft-{os.getpid()}"
            torch.save(run(self, image, reduce, timings, first_index).clone(), draft)
            draft.replace(file)
        return torch.load(file)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SlidingWindow, "run", once)
        yield
