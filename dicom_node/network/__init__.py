"""DIMSE, DICOMweb and MLLP.

scp/             the services that the node provides; a new one is a row in `scp/services.py`
scu/             the services that it uses; a new one is a module there
status.py        the DIMSE statuses of both, and of STOW-RS
negotiation.py   which associations and presentation contexts are accepted
stow.py          STOW-RS, over `http_request.py`
mllp.py          the link to the RIS
"""
