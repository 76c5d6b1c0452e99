from orchestration.conftest import deployment, embedded, listener, settings, shared, sweep  # noqa: F401
