"""A synthetic study and a stand-in PACS, to try the node with nothing else at hand."""
