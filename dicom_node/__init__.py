"""The hospital's side: DICOM in, DICOM out."""

NAME = "pancreas-node"
__version__ = "0.1.0"
