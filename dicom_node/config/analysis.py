"""The `analysis` section of the configuration."""

from pydantic import Field

from dicom_node.config.section import ConfigSection
from pipelines.inference.plan import OperatingPoint


class Analysis(ConfigSection):
    # One of auto, cpu, cuda or cuda:N; also for training.
    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    half_precision: bool = True  # use float16 on a GPU, and bfloat16 on a CPU that has it
    # The threshold for CT lesions: sensitive, balanced or specific.
    operating_point: OperatingPoint = "balanced"
    timeout_seconds: float = Field(default=900, gt=0)  # the limit for one study
    on_serve: bool = True  # with false, only workers analyse
    # A worker without a heartbeat for this long loses its study.
    takeover_seconds: float = Field(default=60, ge=3, le=3600)
    stop_seconds: float = Field(default=20, ge=0, le=3600)  # the time to finish work at a stop
