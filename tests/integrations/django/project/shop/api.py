"""Django's Tasks API, wherever this version keeps it."""

from importlib import import_module

import django

package = "django.tasks" if django.VERSION >= (6,) else "django_tasks"
tasks, signals, exceptions = (
    import_module(package + each) for each in ("", ".signals", ".exceptions")
)
