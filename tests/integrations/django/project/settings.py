"""$SHOP_DATABASE is a URL, and $SHOP_EXTRA is JSON to add to its settings."""

import json
import os

from sqlalchemy import make_url

url = make_url(os.environ["SHOP_DATABASE"])
engine = url.get_backend_name().replace("sqlite", "sqlite3")
DATABASES = {
    "default": {
        "ENGINE": f"django.db.backends.{engine}",
        "NAME": url.database,
        "USER": url.username or "",
        "PASSWORD": url.password or "",
        "HOST": url.host or "",
        "PORT": url.port or "",
        "ATOMIC_REQUESTS": True,
        **json.loads(os.environ.get("SHOP_EXTRA", "{}")),
    },
    "archive": {"ENGINE": "django.db.backends.sqlite3", "NAME": "archive.db"},
}
INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "ensue.integrations.django",
    "shop",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
]
ENSUE_APP = os.environ.get("SHOP_APP", "shop.jobs.app")
TASKS = {
    "default": {
        "BACKEND": "ensue.integrations.django.backend.EnsueBackend",
        "QUEUES": ["default", "mail"],
    }
}
MIGRATION_MODULES = {"auth": None, "contenttypes": None}  # which is quicker
SESSION_ENGINE = "django.contrib.sessions.backends.signed_cookies"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
SECRET_KEY, ROOT_URLCONF, ALLOWED_HOSTS = "for tests", "shop.urls", ["127.0.0.1"]
