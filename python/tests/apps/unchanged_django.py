import deeds
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import include, path

settings.configure(ALLOWED_HOSTS=["127.0.0.1"], ROOT_URLCONF=__name__)

urlpatterns = [
    path("metrics", lambda request: HttpResponse("\n")),
    path("do/", include([path("<deed>", lambda request, deed: HttpResponse(deeds.do(deed)))])),
]
app, asgi = get_wsgi_application(), get_asgi_application()
