"""From DICOM files to stacks of slices to volumes."""
