"""The `priors` section of the configuration."""

from pydantic import Field

from dicom_node.config.section import ConfigSection


class Priors(ConfigSection):
    most_studies: int = Field(default=3, ge=1, le=20)  # the most priors used for one study
    oldest_years: float = Field(default=10, gt=0, le=100)  # older priors are not compared
    # How long a late prior may revise a report.
    revise_days: float = Field(default=30, gt=0, le=3650)
    # A study that arrives this long after its fetch failed is reported, not filed as a prior.
    echo_minutes: float = Field(default=60, ge=1, le=30 * 24 * 60)
    # Older studies are filed as priors, with no results or case.
    file_older_than_days: float | None = Field(default=None, ge=1, le=36500)
