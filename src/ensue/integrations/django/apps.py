"""Finding the project's handlers, and setting up with `manage.py migrate`."""

from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.db.models.signals import post_migrate
from django.utils.module_loading import autodiscover_modules, import_string

from ensue.errors import ConfigurationError
from ensue.integrations.django.app import DjangoApp, all_apps, django_tasks
from ensue.integrations.django.testing import remember_real_names


class EnsueConfig(AppConfig):
    name, label, verbose_name = "ensue.integrations.django", "ensue", "Ensue"
    app: DjangoApp
    """The one that `manage.py ensue` and the Tasks backend use."""

    def ready(self) -> None:
        remember_real_names()
        named = getattr(settings, "ENSUE_APP", None)
        chosen = [import_string(named.strip().replace(":", "."))] if named else []
        autodiscover_modules("handlers", "tasks")
        if not (chosen or all_apps):
            DjangoApp()._is_fallback = True
        self.app, *others = chosen or all_apps
        if others or not isinstance(self.app, DjangoApp):
            raise ConfigurationError('Name one DjangoApp in settings: ENSUE_APP = "shop.jobs.app".')
        self.app.include(django_tasks)
        post_migrate.connect(_set_up, sender=self)


def _set_up(using: str, **details: Any) -> None:
    for app in all_apps:
        if app._django.alias == using:
            app._django.after_migrate(flushed="plan" not in details)
