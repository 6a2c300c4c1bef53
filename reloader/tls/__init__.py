"""TLS: contexts that swap their certificate, and the watcher that feeds them."""
