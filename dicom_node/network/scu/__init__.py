"""The services that the node uses, a module for each.

Each opens its association with `association.associated`, and passes every final response to
`status.check_response`.
"""
