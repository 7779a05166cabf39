"""The SCP. `server` accepts associations, and `storage` and `services` answer the requests.

The other modules carry the bytes, in place of pynetdicom's own socket and DIMSE provider.
"""
