"""The issuer: rotate a CA, its bundles and its leaves, in an order that fails no admission."""
