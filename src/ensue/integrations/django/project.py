"""The project's app, for a process that has yet to set Django up: `ensue --app` names this."""

from types import SimpleNamespace

import django
from django.apps import apps

from ensue.integrations.django.app import all_apps

if not apps.ready:
    django.setup()

app = apps.get_app_config("ensue").app  # type: ignore[attr-defined]
using = SimpleNamespace(**{each._django.alias: each for each in [*all_apps, app]})
"""Each app under its alias, so that `--app` can name it as `using.ALIAS`."""
