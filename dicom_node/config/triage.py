"""The `triage` section of the configuration."""

from pydantic import Field

from dicom_node.config.section import ConfigSection


class Triage(ConfigSection):
    trust_unvalidated: bool = False  # treat unvalidated cyst classifiers as validated
    # The organisation that signed reports name.
    organisation: str = Field(default="Radiology", pattern=r"^[^\\\s\p{C}][^\\\p{C}]{0,63}$")
