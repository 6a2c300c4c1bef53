"""The main job on loopback, with no cluster."""
