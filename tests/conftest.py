import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from dicom_node.demo import phantom
from dicom_node.series.convert import write_ct_series
from pipelines.geometry.volume import Volume
from tests.support.databases import database_url, postgres, shared_postgres  # noqa: F401
from tests.support.listening import listening, scp  # noqa: F401
from tests.support.peers import Orthanc, missing
from tests.support.provider import provider  # noqa: F401
from tests.support.ris import ris  # noqa: F401
from tests.support.running import Node
from tests.support.segment_once import segment_once  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
# It would also draw the constants of our imported modules, which vary with the order of the tests.
providers._get_local_constants = providers.Constants

DATA = Path(__file__).parents[2] / "shared" / "data"

# The slow tier: these files, the tests that use these fixtures, and those that are marked so.
# The files start in this order, so that no process is left with a long one at the end.
SLOW_FILES = ("ohif", "accuracy", "node", "campaign", "stored_data", "growth_story", "faults")
SLOW_FILES += ("browser", "adpkd_training", "deploy", "pulling_models")
SLOW_FIXTURES = {"node", "ohif", "postgres", "provider"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    places = {f"test_{name}": place for place, name in enumerate(SLOW_FILES)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))
    for item in items:
        if item.path.stem in places or SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all that the tests have imported


@pytest.fixture(autouse=True)
def _no_site_settings(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("PANCREAS_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def data():
    """The public scans, which are kept beside the checkout."""
    if not DATA.is_dir():
        missing(f"the real scans in {DATA}")
    return DATA


@pytest.fixture(scope="session")
def abdomen():
    """The synthetic abdomen: image, grid and the drawn pancreas."""
    return phantom.abdomen()


@pytest.fixture(scope="session")
def study(abdomen, tmp_path_factory):
    """The synthetic abdomen as CT files, from the feet up, cut close to be quick."""
    hu, grid, _ = abdomen
    box = (slice(8, 64), slice(40, 170), slice(100, 271))
    folder = tmp_path_factory.mktemp("study")
    return write_ct_series(Volume.of(hu[box], grid.crop(box)), folder, "tests", "TEST", "abdomen")


@pytest.fixture
def orthanc(tmp_path):
    peer = Orthanc(tmp_path / "orthanc")
    peer.start()
    yield peer
    peer.stop()


@pytest.fixture
def node(tmp_path, orthanc):
    """Configured for Orthanc, and not yet started."""
    running = Node(tmp_path / "node", orthanc.node_port, [orthanc.as_peer()])
    yield running
    running.kill()
    print(running.output())


@pytest.fixture
def dataset(data):
    """Five training cases and one test case from the real crops."""
    crops, folder = data / "pdac-crops", Path("dataset")
    for split, count in (("Tr", 5), ("Ts", 1)):
        for kind in ("images", "labels"):
            (folder / f"{kind}{split}").mkdir(parents=True)
            for path in sorted((crops / f"{kind}Tr").iterdir())[6 * (split == "Ts") :][:count]:
                (folder / f"{kind}{split}" / path.name).symlink_to(path)
    (folder / "dataset.json").write_bytes((crops / "dataset.json").read_bytes())
    return folder
