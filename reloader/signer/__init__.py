"""`reloader sign`: approve and sign the CertificateSigningRequests of one signer name."""
