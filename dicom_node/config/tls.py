"""The `tls` section of the configuration."""

from pathlib import Path

from dicom_node.config.section import ConfigSection


class Tls(ConfigSection):
    certificate: Path | None = None
    private_key: Path | None = None
    trusted: Path | None = None
