"""The dashboard. It needs the `web` extra."""

from ensue.extras import extra

with extra("web"):
    from ensue.web.site import dashboard
    from ensue.web.standalone import serve

__all__ = ["dashboard", "serve"]
