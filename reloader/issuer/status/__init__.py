"""`reloader status`: the issuer's own plan, read once and shown. It writes nothing."""
