"""How the node does on a site's own patients: `evaluate site`."""
