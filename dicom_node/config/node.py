"""The `node` section of the configuration."""

from pydantic import Field

from dicom_node.config.addresses import AETitle, Host, Port
from dicom_node.config.section import ConfigSection


class Node(ConfigSection):
    ae_title: AETitle = "PANCREAS"
    host: Host = "127.0.0.1"
    port: Port = 11112
    tls_port: Port | None = None
    quiet_seconds: float = Field(default=30, gt=0)
    max_associations: int = Field(default=64, ge=1)
    idle_seconds: float = Field(default=300, gt=0)
    min_free_gb: float = Field(default=2, ge=0)
