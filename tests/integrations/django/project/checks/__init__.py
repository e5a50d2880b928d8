"""The project's own tests, for `manage.py test`. They are named so that pytest passes them by."""

from shop.models import Note


def notes(using="default"):
    return sorted(Note.objects.using(using).values_list("text", flat=True))
