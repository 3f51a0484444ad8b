import django
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import include, path

import shmstat

shmstat.install()

settings.configure(
    ALLOWED_HOSTS=["127.0.0.1"],
    INSTALLED_APPS=["django_prometheus"],
    MIDDLEWARE=[
        "django_prometheus.middleware.PrometheusBeforeMiddleware",
        "django_prometheus.middleware.PrometheusAfterMiddleware",
    ],
    ROOT_URLCONF=__name__,
)
django.setup()

urlpatterns = [
    path("order", lambda request: HttpResponse("ok"), name="order"),
    path("", include("django_prometheus.urls")),
]
app = get_wsgi_application()
