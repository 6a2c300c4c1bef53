"""`reloader proxy`: authenticate a caller, and impersonate it to the API server."""
