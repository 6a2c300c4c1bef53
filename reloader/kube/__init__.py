"""The API server: credentials, transport, requests, and a list + watch view."""
