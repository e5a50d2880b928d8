"""The project's app, for a process that has yet to set Django up: `ensue --app` names this."""

from types import SimpleNamespace

import django
from django.apps import apps

from ensue.integrations.django.app import made

if not apps.ready:
    django.setup()

app = apps.get_app_config("ensue").app  # type: ignore[attr-defined]
using = SimpleNamespace(**{each._django.alias: each for each in [*made, app]})
