"""python laptop.py HOST PORT: serve webhook.py to a development cluster, at the URL in laptop.yaml."""

import sys

from webhook import serve

from reloader.embedded import ManagedCertificate

if __name__ == "__main__":
    host, port = sys.argv[1:]
    inject = ["validatingwebhookconfiguration/policy-dev"]
    serve(
        ManagedCertificate("policy-dev-tls", hostnames=[host], inject=inject),
        host=host if host == "127.0.0.1" else "0.0.0.0",
        port=int(port),
    )
