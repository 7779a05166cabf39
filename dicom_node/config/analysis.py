"""The `analysis` section of the configuration."""

from pydantic import Field

from dicom_node.config.section import ConfigSection
from pipelines.inference.plan import OperatingPoint


class Analysis(ConfigSection):
    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    half_precision: bool = True
    operating_point: OperatingPoint = "balanced"
    timeout_seconds: float = Field(default=900, gt=0)
    on_serve: bool = True
    takeover_seconds: float = Field(default=60, ge=3, le=3600)
    stop_seconds: float = Field(default=20, ge=0, le=3600)
