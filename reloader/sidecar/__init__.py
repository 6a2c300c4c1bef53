"""The sidecar: follow Secrets, and publish the best pair where the server reads it.

A pair goes by one word at each step. It is a *candidate* while it competes, and *chosen* once a decision
picks it. It is *published* once we have put it in the store or found it there, and *served* when a handshake
shows it.
"""
