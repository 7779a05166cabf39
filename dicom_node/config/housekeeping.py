"""The `retention` and `alerts` sections of the configuration."""

from typing import Annotated, Self

from pydantic import Field, HttpUrl, Secret, model_validator

from dicom_node.config.section import ConfigSection

Days = Annotated[float, Field(gt=0, le=36_500)]
Hours = Annotated[float, Field(gt=0, le=24 * 365)]


class Retention(ConfigSection):
    images_days: Days | None = 30  # the age at which images are removed; null keeps them
    results_days: Days | None = None  # the same for the SEG, SR and key image files
    log_days: Days | None = None  # the same for the log; it may not be shorter than those two
    jobs_days: Days = 7  # the same for finished jobs, but never null

    @model_validator(mode="after")
    def _log_outlives_files(self) -> Self:
        for key in ("images_days", "results_days"):
            days = getattr(self, key)
            if self.log_days is not None and (days is None or days > self.log_days):
                raise ValueError(
                    f"a study leaves the log only after its files, so log_days ({self.log_days:g}) "
                    f"needs {key} to be set, and no longer"
                )
        return self


class Alerts(ConfigSection):
    urgent_hours: Hours = 4  # an unsigned urgent case is overdue after this
    # Unsent results are stuck after this.
    delivery_minutes: float = Field(default=30, gt=0, le=60 * 24 * 365)
    # A queued study is late after this.
    queue_minutes: float = Field(default=60, gt=0, le=60 * 24 * 365)
    failure_hours: Hours = 72  # a failure's alert lasts this long
    # Warn this far above node.min_free_gb; by default 5 % of the disk, and at least 10.
    low_disk_gb: float | None = Field(default=None, ge=0)
    webhook_url: Secret[HttpUrl] | None = None  # alerts are posted here
