"""The viewer's files. They hold no data, so they need no token; the page asks the JSON API for the rest."""

from functools import partial
from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

FOLDER = Path(__file__).with_name("static")

_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"  # so the browser refuses to parse any string as HTML
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


def routes() -> list[Route]:
    files = [file for file in sorted(FOLDER.iterdir()) if file.suffix in _MEDIA_TYPES]
    return [
        Route("/" if file.name == "index.html" else f"/static/{file.name}", partial(_serve, file)) for file in files
    ]


async def _serve(file: Path, request: Request) -> Response:
    return FileResponse(file, headers=_HEADERS, media_type=_MEDIA_TYPES[file.suffix])
