"""Ensue in a Django project. Add "ensue.integrations.django" to INSTALLED_APPS."""

from ensue.extras import extra

with extra("django"):
    from ensue.integrations.django.app import DjangoApp

__all__ = ["DjangoApp"]
