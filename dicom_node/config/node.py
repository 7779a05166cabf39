"""The `node` section of the configuration."""

from pydantic import Field

from dicom_node.config.addresses import AETitle, Host, Port
from dicom_node.config.section import ConfigSection


class Node(ConfigSection):
    ae_title: AETitle = "PANCREAS"  # the node's own; the called AE title is not checked
    host: Host = "127.0.0.1"  # use 0.0.0.0 to receive from other machines
    port: Port = 11112  # the DICOM port
    tls_port: Port | None = None  # a further port, for DICOM TLS
    # A study is complete when no image of it has come for this long.
    quiet_seconds: float = Field(default=30, gt=0)
    max_associations: int = Field(default=64, ge=1)  # the number that are accepted at once
    idle_seconds: float = Field(default=300, gt=0)  # an idle association is closed after this
    min_free_gb: float = Field(default=2, ge=0)  # with less free disk, images are refused
