"""A cluster's webhooks, their pods and Secrets, who manages those, and the verdicts. It only reads."""
