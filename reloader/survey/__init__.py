"""Read a cluster's webhooks, pods and Secrets, and judge them. Nothing here writes to the cluster."""
