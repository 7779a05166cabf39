"""The `retention` and `alerts` sections of the configuration."""

from typing import Annotated, Self

from pydantic import Field, HttpUrl, Secret, model_validator

from dicom_node.config.section import ConfigSection

Days = Annotated[float, Field(gt=0, le=36_500)]
Hours = Annotated[float, Field(gt=0, le=24 * 365)]


class Retention(ConfigSection):
    images_days: Days | None = 30
    results_days: Days | None = None
    log_days: Days | None = None
    jobs_days: Days = 7

    @model_validator(mode="after")
    def _the_log_goes_last(self) -> Self:
        for key in ("images_days", "results_days"):
            days = getattr(self, key)
            if self.log_days is not None and (days is None or days > self.log_days):
                raise ValueError(
                    f"a study leaves the log only after its files, so log_days ({self.log_days:g}) "
                    f"needs {key} to be set, and no longer"
                )
        return self


class Alerts(ConfigSection):
    urgent_hours: Hours = 4
    delivery_minutes: float = Field(default=30, gt=0, le=60 * 24 * 365)
    queue_minutes: float = Field(default=60, gt=0, le=60 * 24 * 365)
    failure_hours: Hours = 72
    low_disk_gb: float | None = Field(default=None, ge=0)
    webhook_url: Secret[HttpUrl] | None = None
