"""How what is found once for a scan becomes findings, in the same way for every pipeline."""
