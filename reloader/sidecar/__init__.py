"""The sidecar: follow Secrets, and publish the best pair where the server reads it.

A pair is a *candidate* while it competes, and *chosen* once a decision picks it. It is *published* once it is
in the store, and *served* when a handshake shows it.
"""
