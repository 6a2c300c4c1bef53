"""The sync loop, logs, metrics, endpoints and signals that every role's process has."""
