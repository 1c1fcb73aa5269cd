"""Notebooks to share: random ones, one with a known word in every field, and a way to search an exported file."""

import base64
import gzip
import io
import re
from datetime import UTC
from decimal import Decimal
from hashlib import sha256

from hypothesis import strategies as st
from PIL import Image as pillow

from branchbook.core.call import Receipt, Timing
from branchbook.core.cost import Cost, Rates
from branchbook.core.failure import Failure
from branchbook.core.feedback import Mark, Vote
from branchbook.core.messages import Image, Origin, Pdf, Reasoning, Text, TextFile, ToolCall, ToolResult
from branchbook.core.notebook import Cell, HandOff, Lane, Notebook, Switch
from branchbook.core.notebook_archive import NotebookArchive
from branchbook.core.reply import Reply
from branchbook.core.settings import Settings, Tool
from branchbook.core.tool_config import NotebookTool, Toolbox
from branchbook.core.tree import Tree
from branchbook.core.usage import Usage


def store_archive(workspace, bundle):
    tree = bundle.tree
    workspace._store.save_notebook(tree.notebook, list(tree.cells.values()), list(tree.replies.values()))
    workspace._store.save_feedback(tree.notebook.id, list(tree.votes.values()), list(tree.marks.values()))
    workspace._store.blobs.put(tree.notebook.id, bundle.blobs)
    return workspace._store.get_tree(tree.notebook.id)


def get_contents(bundle):
    """The values by which two archives are compared, in order."""
    tree = bundle.tree
    return tree.notebook, list(tree.cells.values()), list(tree.replies.values()), tree.votes, tree.marks, bundle.blobs


def extract_all_text(content):
    """A file's text, with all that is packed or encoded inside it. Plotly's own script is left out."""
    if content.startswith(b"PAR1"):
        from pyarrow import parquet

        return str(parquet.read_table(io.BytesIO(content)).to_pylist())
    content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    content = re.sub(rb'id="bb-plotly">[^<]*|sha256-[\w+/=]+', b"", content)
    segments = re.split(rb'(?:base64,|bb-deferred">|bb-notebook">|"[0-9a-f]{64}": ?")([\w+/=]*)', content)
    inner = (extract_all_text(base64.b64decode(encoded)) for encoded in segments[1::2])
    return "\n".join([*(piece.decode(errors="replace") for piece in segments[::2]), *inner])


def _add_blob(blobs, data):
    blobs[digest := sha256(data).hexdigest()] = data
    return {"digest": digest, "size": len(data)}


def _create_image(blobs, name, colour="teal"):
    pillow.new("RGB", (240, 120), colour).save(file := io.BytesIO(), "PNG")
    return Image(name=name, media_type="image/png", width=240, height=120, **_add_blob(blobs, file.getvalue()))


def build_marked_notebook(mark=lambda field: f"Q{field}Q".upper()):
    """Each text is `mark(field)`. One branch is first, merge, note, switch, second. The other is edit."""
    blobs, cells, replies = {}, [], []
    lanes = Lane(model="ant/oak"), Lane(model=f"chat/{mark('model')}", settings=Settings(system=mark("lane_system")))
    tool = NotebookTool(definition=Tool(name="look", description=mark("tool")), server=mark("server"), server_name="x")
    notebook = Notebook(
        title=mark("first"),
        system=mark("system"),
        verdict=mark("verdict"),
        rubric=mark("rubric"),
        toolbox=Toolbox(tools=(tool,)),
        lineup=lanes,
    )

    def add_cell(field, parent, *files, **fields):
        parts = (Text(text=mark(field)), *files)
        cells.append(Cell(notebook=notebook.id, parent=parent and parent.id, parts=parts, **fields))
        return cells[-1]

    def reply(add_cell, lane, field, *parts, follows=None, **fields):
        defaults = {
            "model": lane.model,
            "settings": lane.settings,
            "status": "complete",
            "parts": (*parts, Text(text=mark(field), native={"signature": mark("text_signature")})),
            "usage": Usage(input_tokens=100, output_tokens=20),
            "cost": Cost(
                usd=Decimal("0.0731"), source="computed", rates=Rates(input=Decimal("6.54321"), source=mark("rates"))
            ),
            "expected_usd": Decimal("0.0913"),
            "receipt": Receipt(raw_usage={"cost": mark("raw_usage")}, reported_usd=Decimal("0.0731")),
            "timing": Timing(ttft_ms=200, first_answer_ms=300, last_token_ms=900, total_ms=950),
        }
        position = {"notebook": notebook.id, "cell": add_cell.id, "lane": lane.id, "follows": follows and follows.id}
        replies.append(Reply(**position, serial=len(replies), **defaults | fields))
        return replies[-1]

    image = _create_image(blobs, mark("image_name"))
    pdf_text = _add_blob(blobs, mark("pdf_text").encode())["digest"]
    pdf = Pdf(
        name=mark("pdf_name"), pages=1, text_digest=pdf_text, **_add_blob(blobs, b"%PDF-1 " + mark("pdf").encode())
    )
    text_file = TextFile(name=mark("file_name"), **_add_blob(blobs, mark("file").encode()))
    first = add_cell("first", None, image, pdf, text_file, lanes=lanes, expected=mark("expected"))
    thought = Reasoning(text=mark("reasoning"), native={"signature": mark("signature")})
    call = ToolCall(id="c1", name="look", arguments={"at": mark("arguments")})
    origin = Origin(endpoint="0" * 16, protocol="anthropic", model="oak")
    step = reply(first, lanes[0], "first_step", thought, call, origin=origin)
    result = ToolResult(
        call_id="c1", name="look", text=mark("result"), images=(_create_image(blobs, mark("shot"), "plum"),)
    )
    left = reply(first, lanes[0], "first_left", follows=step, tool_results=(result,), briefing=mark("briefing"))
    reply(first, lanes[1], "description", purpose="description", subject=image.digest)
    error = Failure(kind="bad_request", message=mark("error"), status=400)
    failed = reply(
        first, lanes[1], "", status="failed", parts=(), error=error, usage=None, cost=Cost(source="unbilled")
    )
    why = f"Cheapest: $0.0557 {mark('why')}"
    adapted = (f"Replaced the image {image.name}",)
    right = reply(first, lanes[1], "first_right", replaces=failed.id, adaptations=adapted, why=why)
    judged = reply(first, lanes[0], "judge_call", purpose="judge", model="goo/ash")
    merge = add_cell("merge", first, lanes=(Lane(model="oai/yew"),), hand_off=HandOff(kind="merge"))
    reply(merge, merge.lanes[0], "merged")
    edit = add_cell("edit", None, lanes=lanes)
    for lane in lanes:
        reply(edit, lane, "edit_reply")
    note = add_cell("note", merge, kind="note")
    line = f"{mark('switch')}, about $0.0557 a reply"
    switch = add_cell("waiting", note, kind="switch", switch=Switch(line=line, before=lanes))
    second = add_cell("second", switch, lanes=lanes, joined=left.id)
    reply(second, lanes[0], "summary", purpose="summary", subject=left.id)
    ends = [
        reply(second, lane, f"second_{side}", follows=left, notices=(mark("notice"),))
        for side, lane in zip("ab", lanes, strict=True)
    ]
    among = {"notebook": notebook.id, "cell": first.id, "among": (left.id, right.id)}
    reasons = {"reason": mark("reason"), "reason_reversed": mark("reason")}
    votes = [
        Vote(**among, best=(left.id,)),
        Vote(**among, best=(left.id, right.id), voter=mark("voter"), blind=True),
        Vote(**among, best=(right.id,), judge="goo/ash", **reasons, calls=(judged.id,)),
        Vote(notebook=notebook.id, cell=second.id, among=(ends[0].id, ends[1].id), best=(ends[1].id,)),
    ]
    marks = [Mark(notebook=notebook.id, reply=left.id, note=mark("remark"), tags=(mark("tag"),))]
    return NotebookArchive(Tree(notebook.copy_with(tip=second.id)).copy_with(None, cells, replies, votes, marks), blobs)


_EDGE_CASE_TEXTS = [
    "</script>",
    "<!--",
    "<script>",
    "\r\n",
    "\0",
    "\u2028",
    "&amp;",
    "```",
    "é😀",
    "{0}",
    '"',
    "\\",
    "\ufeff",
]
TEXTS = st.lists(st.text(max_size=6) | st.sampled_from(_EDGE_CASE_TEXTS), max_size=3).map("".join)
_JSON = st.dictionaries(
    TEXTS,
    st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS | st.lists(TEXTS, max_size=2),
    max_size=2,
)
_MONEY = st.none() | st.decimals(0, 1000, places=12)
_COUNTS = st.none() | st.integers(0, 10**9)
_TIMES = st.none() | st.floats(0, 1e7)
_PARTS = st.one_of(
    st.builds(Text, text=TEXTS, native=st.none() | _JSON),
    st.builds(Reasoning, text=TEXTS, native=st.none() | _JSON),
    st.builds(ToolCall, id=TEXTS, name=TEXTS, arguments=_JSON, malformed=st.none() | TEXTS),
)
_REPLY_FIELDS = st.fixed_dictionaries(
    {"status": st.sampled_from(["complete", "complete", "failed", "stopped"]), "parts": st.lists(_PARTS, max_size=3)},
    optional={
        "usage": st.builds(Usage, input_tokens=_COUNTS, output_tokens=_COUNTS, reasoning_tokens=_COUNTS),
        "cost": st.builds(
            Cost, usd=_MONEY, source=st.just("computed"), rates=st.builds(Rates, input=_MONEY, source=TEXTS)
        ),
        "timing": st.builds(Timing, ttft_ms=_TIMES, last_token_ms=_TIMES, total_ms=_TIMES),
        "receipt": st.builds(Receipt, raw_usage=st.none() | _JSON, stop_reason=TEXTS),
        "origin": st.just(Origin(endpoint="0" * 16, protocol="gemini", model="oak")),
        "created": st.datetimes(timezones=st.just(UTC)),
        "adaptations": st.lists(TEXTS, max_size=1),
    },
)


@st.composite
def generate_notebooks(draw):
    lanes = tuple(
        Lane(model=f"chat/m{n}", settings=Settings(system=draw(st.none() | TEXTS)))
        for n in range(draw(st.integers(1, 3)))
    )
    notebook = Notebook(title="T" + draw(TEXTS), system=draw(TEXTS), verdict=draw(TEXTS), lineup=lanes)
    blobs, cells, replies, votes, marks, last = {}, [], [], [], [], {}
    for _ in range(draw(st.integers(1, 5))):
        parent = draw(st.sampled_from([None, *(cell.id for cell in cells)][::-1]))
        kind, parts = draw(st.sampled_from(["prompt", "prompt", "note"])), [Text(text=draw(TEXTS))]
        if kind == "prompt" and draw(st.booleans()):
            text = _add_blob(blobs, draw(TEXTS).encode())
            pdf = Pdf(name=draw(TEXTS), pages=1, text_digest=text["digest"], **_add_blob(blobs, draw(st.binary())))
            parts += [
                pdf,
                draw(st.sampled_from([TextFile(name="a", **text), None])) or _create_image(blobs, draw(TEXTS)),
            ]
        cell = Cell(notebook=notebook.id, parent=parent, kind=kind, parts=parts, lanes=lanes * (kind == "prompt"))
        cells.append(cell)
        for lane in lanes:
            last[cell.id, lane.id] = follows = last.get((parent, lane.id))
            if kind == "prompt":
                position = {"notebook": notebook.id, "cell": cell.id, "lane": lane.id, "follows": follows}
                replies.append(Reply(**position, model=lane.model, serial=len(replies), **draw(_REPLY_FIELDS)))
                last[cell.id, lane.id] = replies[-1].id
        among = [reply.id for reply in replies if reply.cell == cell.id and reply.status == "complete"]
        if len(among) > 1:
            best = among[: draw(st.integers(0, 2))]
            votes.append(Vote(notebook=notebook.id, cell=cell.id, among=among, best=best, voter=draw(TEXTS)))
            marks.append(Mark(notebook=notebook.id, reply=among[0], note=draw(TEXTS)))
    return NotebookArchive(
        Tree(notebook.copy_with(tip=cells[-1].id)).copy_with(None, cells, replies, votes, marks), blobs
    )
