"""The route that a framework matched. It is made only of the application's own patterns, never of
the request's path, so that a client cannot make new series.
"""

from typing import Any

from ._exposition import Message


def flask_route(environ: dict[str, Any]) -> str | None:
    return getattr(getattr(environ.get("werkzeug.request"), "url_rule", None), "rule", None)


def starlette_route(scope: Message) -> str:
    route = scope.get("route")
    # FastAPI keeps the prefixes of included routers apart from their routes.
    included = scope.get("fastapi", {}).get("effective_route_context")
    if route and getattr(included, "original_route", None) is route:
        route = included
    is_mount = hasattr(route, "routes")
    mounts = _mounts(scope) if "app_root_path" in scope else ""
    return mounts + ("" if is_mount else getattr(route, "path", ""))


def _mounts(scope: Message) -> str:
    """The patterns of the mounts that took the start of the path."""
    taken = scope["root_path"].removeprefix(scope["app_root_path"])
    patterns, parent = "", scope.get("router")
    while taken:
        for mount in getattr(parent, "routes", ()):
            is_mount = hasattr(mount, "routes") and hasattr(mount, "path_regex")
            if is_mount and (match := mount.path_regex.match(taken + "/")):
                patterns, parent = patterns + mount.path, mount
                taken = ("/" + match["path"]).removesuffix("/")
                break
        else:
            break
    return patterns
