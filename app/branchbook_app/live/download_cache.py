"""A short-lived cache of files built by dialogs, so that the preview and the download have identical bytes."""

import threading
from dataclasses import dataclass, field
from hashlib import sha256
from urllib.parse import quote

from cachetools import TTLCache
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response


@dataclass(frozen=True)
class PendingDownload:
    name: str
    media_type: str
    content: bytes = field(repr=False)


_downloads: TTLCache[str, PendingDownload] = TTLCache(maxsize=4, ttl=300)
_lock = threading.Lock()
# An opaque origin gives the preview no more access to the app than the file has when opened from disk.
_SANDBOX_POLICY = "sandbox allow-scripts allow-downloads allow-popups allow-popups-to-escape-sandbox"


def register_download(download: PendingDownload) -> str:
    """Cache `download` and return its URL. The URL contains a content hash, so a changed file reloads an iframe."""
    key = sha256(download.content).hexdigest()
    with _lock:
        _downloads[key] = download
    return f"/live/offer/{key}"


def serve_download(request: Request) -> Response:
    from branchbook.render.standalone.page import build_content_policy

    with _lock:
        download = _downloads.get(request.path_params["key"])
    policy = f"{build_content_policy()}; frame-ancestors 'self'; {_SANDBOX_POLICY}"
    headers = {"Content-Security-Policy": policy, "Cache-Control": "no-store"}
    if download is None:
        return PlainTextResponse("This download has expired. Open Share again.", 404, headers)
    if "save" in request.query_params:
        headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{quote(download.name)}"
    return Response(download.content, headers=headers, media_type=download.media_type)
