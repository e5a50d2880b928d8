from django.contrib.auth import login
from django.contrib.auth.models import User
from django.http import HttpResponse
from django.urls import include, path

from shop.handlers import note
from shop.jobs import app


def order(request, text):
    note.enqueue(text)
    if text == "fail":
        raise ValueError("no")
    return HttpResponse()


def sign_in(request, name):
    login(request, User.objects.get_or_create(username=name, is_staff=name == "staff")[0])
    return HttpResponse()


urlpatterns = [
    path("order/<text>", order),
    path("sign-in/<name>", sign_in),
    path("ensue/", include(app.urls())),
    path("guarded/", include(app.urls(permission="shop.view_note", read_only=True))),
]
