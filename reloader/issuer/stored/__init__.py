"""The format of what the issuer keeps in the cluster. Every later release must be able to read it."""
