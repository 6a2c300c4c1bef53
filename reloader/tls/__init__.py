"""SSLContexts that can swap their certificate, and the watchers that keep them current."""
