"""Whether the proxy runs, and its certificate and Service."""
