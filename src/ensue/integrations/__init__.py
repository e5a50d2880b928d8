"""Ways to run Ensue inside other software. Importing this needs no web framework."""

from ensue.integrations.middleware import ASGIMiddleware, WSGIMiddleware

__all__ = ["ASGIMiddleware", "WSGIMiddleware"]
