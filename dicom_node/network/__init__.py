"""DIMSE and DICOMweb. `scp` answers associations, and `scu` requests them."""
