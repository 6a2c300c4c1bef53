"""The config file, and the definitions that it holds."""
