"""`reloader status` reads the cluster, and shows the issuer's plan. It writes nothing."""
