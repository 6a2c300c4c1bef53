from reloader.testing import fake_cluster  # noqa: F401
