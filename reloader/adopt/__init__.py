"""`reloader adopt` prints the config and the steps that move a webhook's certificate to our issuer."""
