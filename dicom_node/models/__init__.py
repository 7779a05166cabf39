"""The installed models: adding, downloading, choosing and caching them."""
