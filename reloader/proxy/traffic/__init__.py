"""A request's way from the listener to the API server and back."""
