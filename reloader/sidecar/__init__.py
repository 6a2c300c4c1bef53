"""The sidecar: follow Secrets, and keep a cert directory in step with them."""
