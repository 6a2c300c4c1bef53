"""What every role process needs: the sync loop, logs, metrics and health endpoints."""
