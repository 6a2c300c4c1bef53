"""`reloader audit` says which webhooks of a cluster are broken or about to break, and why."""
