"""`reloader demo` rotates and audits certificates on loopback, with no cluster."""
