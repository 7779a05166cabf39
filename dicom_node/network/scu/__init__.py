"""The services that the node uses, a module for each."""
