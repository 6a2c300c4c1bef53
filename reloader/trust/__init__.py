"""What a caBundle vouches for. Pure: it judges what its callers gathered."""
