"""What the issuer keeps in the cluster. docs/issuer.md gives the format."""
