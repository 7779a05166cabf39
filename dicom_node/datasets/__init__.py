"""From a hospital's DICOM and label files to a pseudonymised training dataset."""
