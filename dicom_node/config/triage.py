"""The `triage` section of the configuration."""

from pydantic import Field

from dicom_node.config.section import ConfigSection


class Triage(ConfigSection):
    trust_unvalidated: bool = False
    organisation: str = Field(default="Radiology", pattern=r"^[^\\\s\p{C}][^\\\p{C}]{0,63}$")
