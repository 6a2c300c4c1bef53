"""What the issuer keeps in the cluster. docs/issuer-format.md gives the format."""
