"""Follow an object's entries to their Services, their replicas, and the chain that each serves."""
