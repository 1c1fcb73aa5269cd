"""The routes that the live component uses."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Route, WebSocketRoute

from branchbook.core.messages import Image
from branchbook.core.tree import Tree
from branchbook.formats.attachment_references import iter_attachments
from branchbook.render.charts.theme import find_plotly_script
from branchbook_app.live.download_cache import serve_download
from branchbook_app.live.websocket import serve_websocket
from branchbook_app.server.app_state import get_workspace


def _get_reply_text(request: Request) -> Response:
    if (reply := _get_tree(request).replies.get(request.path_params["reply"])) is None:
        raise HTTPException(404)
    return PlainTextResponse(get_workspace().prompts.get_progress(reply)[0].text, headers={"Cache-Control": "no-store"})


def _get_attachment(request: Request) -> Response:
    digest = request.path_params["digest"]
    files = (file for file in iter_attachments(_get_tree(request)) if file.digest == digest)
    if (file := next(files, None)) is None or (content := get_workspace().notebooks.find_blob(digest)) is None:
        raise HTTPException(404)
    # Only an image keeps its media type: any other file could contain HTML and scripts.
    media_type = file.media_type if isinstance(file, Image) else "application/octet-stream"
    headers = {"Cache-Control": "private, max-age=86400", "Content-Disposition": "attachment"}
    return Response(content, media_type=media_type, headers=headers)


def _get_plotly_script(_: Request) -> Response:
    # The encoding is explicit, so that Streamlit does not spend 0.3 s compressing it for a local browser.
    return FileResponse(find_plotly_script(), headers={"Content-Encoding": "identity"})


def _get_tree(request: Request) -> Tree:
    if (tree := get_workspace().notebooks.find(request.path_params["notebook"])) is None:
        raise HTTPException(404)
    return tree


ROUTES = [
    WebSocketRoute("/live/socket", serve_websocket),
    Route("/live/text/{notebook}/{reply}", _get_reply_text),
    Route("/live/attachment/{notebook}/{digest}", _get_attachment),
    Route("/live/offer/{key}", serve_download),
    Route("/live/plotly.js", _get_plotly_script),
]
