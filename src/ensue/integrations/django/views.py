"""The dashboard, behind Django's own sign-in."""

from typing import Any

from django.conf import settings
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.urls import NoReverseMatch, URLPattern, re_path, reverse
from django.views.decorators.csrf import csrf_exempt

from ensue.app import App
from ensue.integrations.hosting import LARGEST_BODY, Hosted


def patterns(app: App, permission: str | None, read_only: bool) -> list[URLPattern]:
    hosted = Hosted(app, read_only)

    @csrf_exempt  # it has a token of its own
    def dashboard(request: HttpRequest, page: str = "") -> HttpResponse:
        user: Any = request.user
        if not user.is_authenticated:
            return redirect_to_login(request.get_full_path(), _login_page())
        if not (user.is_active and user.is_staff) or (permission and not user.has_perm(permission)):
            raise PermissionDenied
        status, headers, body = hosted.answer(
            request.META,
            request.headers.items(),
            scheme=request.scheme or "http",
            path=request.path,
            page=page,
            body=request.read(LARGEST_BODY),
            user=user.get_username(),
        )
        response = HttpResponse(body, status=status)
        for name, value in headers:
            if name == "set-cookie":
                response.cookies.load(value)
            else:
                response[name] = value
        return response

    for alias in settings.DATABASES:  # a change to many jobs commits as it goes
        transaction.non_atomic_requests(alias)(dashboard)
    return [re_path("^$", dashboard, name="ensue"), re_path("^(?P<page>.+)$", dashboard)]


def _login_page() -> str:
    try:
        return reverse("admin:login")
    except NoReverseMatch:
        return str(settings.LOGIN_URL)
