"""`reloader adopt`: the issuer config that takes over a running webhook's certificate, and the steps."""
