"""The `tls` section of the configuration."""

from pathlib import Path

from dicom_node.config.section import ConfigSection


class Tls(ConfigSection):
    certificate: Path | None = None  # the node's own, as a PEM file
    private_key: Path | None = None  # a PEM file without a passphrase
    trusted: Path | None = None  # a PEM file of the authorities that issued the peers' certificates
