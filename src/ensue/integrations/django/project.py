"""The project's app, for a process that has yet to set Django up: `ensue --app` names this."""

import django
from django.apps import apps

if not apps.ready:
    django.setup()

app = apps.get_app_config("ensue").app  # type: ignore[attr-defined]
