"""Certificates as Go 1.25's crypto/x509 sees them, since that is what the API server runs.

cryptography's parser and verifier are stricter than Go's in some places and laxer in others, so neither
can say what the API server will do. Here cryptography only loads keys and checks signatures.
tests/trust/test_verdict.py puts each rule to a real API server.
"""
