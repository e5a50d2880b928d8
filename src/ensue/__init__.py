"""Typed events, background jobs and sagas, in the database you already have.

PYTEST_DONT_REWRITE, or pytest would warn of a plugin whose package was imported before it.
"""

# Names load on first use, so that `from ensue import Bus` does not import SQLAlchemy.
# They are listed once, in __init__.pyi.
import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
