"""`reloader doctor` finds the broken link between a Secret and a trusted handshake."""
