"""A Django shop with four faults. It knows nothing of shmstat."""

import ctypes
import os
import time

import redis
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.http import HttpResponse
from django.urls import path

settings.configure(
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.postgresql",
            "HOST": "127.0.0.1",
            "PORT": os.environ["POSTGRES_PORT"],
            "USER": "postgres",
            "NAME": "postgres",
            "CONN_MAX_AGE": None,
        }
    },
)
cache = redis.Redis("127.0.0.1", int(os.environ["REDIS_PORT"]))
thumbnails = []


def cart(request):
    return HttpResponse(cache.get("cart") or b"empty")


def report(request, year):
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT pg_sleep(0.4), {year} AS year")
        return HttpResponse(cursor.fetchone()[1])


def thumbnail(request, number):
    thumbnails.append(b"x" * (4 << 20))
    return HttpResponse("made")


def checkout(request):
    while not cache.get("stock-is-free"):
        time.sleep(1)
    return HttpResponse("bought")


def barcode(request, code):
    return HttpResponse(ctypes.string_at(0))


urlpatterns = [
    path("cart", cart),
    path("reports/<int:year>", report),
    path("thumbnails/<int:number>", thumbnail),
    path("checkout", checkout),
    path("barcodes/<code>", barcode),
]
application = get_wsgi_application()
