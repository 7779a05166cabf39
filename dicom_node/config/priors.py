"""The `priors` section of the configuration."""

from pydantic import Field

from dicom_node.config.section import ConfigSection


class Priors(ConfigSection):
    most_studies: int = Field(default=3, ge=1, le=20)
    oldest_years: float = Field(default=10, gt=0, le=100)
    revise_days: float = Field(default=30, gt=0, le=3650)
    echo_minutes: float = Field(default=60, ge=1, le=30 * 24 * 60)
    file_older_than_days: float | None = Field(default=None, ge=1, le=36500)
