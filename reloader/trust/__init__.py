"""Whether the API server trusts a chain, given a caBundle. Pure: it works on what its callers gathered."""
