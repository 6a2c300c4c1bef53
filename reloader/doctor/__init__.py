"""`reloader doctor`: find the broken link between a Secret and a trusted handshake."""
