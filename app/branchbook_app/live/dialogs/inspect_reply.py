"""The Inspect dialog: a call's request as sent, its usage and its rates."""

import json
from collections.abc import Iterable, Iterator
from decimal import Decimal

from markupsafe import Markup

from branchbook.core.base_model import Json
from branchbook.core.cost import Rates
from branchbook.core.formatting import format_cost, format_duration, format_number
from branchbook.core.reply import Reply
from branchbook.render.markdown.code_blocks import render_code_block
from branchbook.render.renderer import render_element
from branchbook_app.live.dialog import Form
from branchbook_app.live.download_cache import PendingDownload

# Browser layout is slow above this size. The download is not truncated.
_MAX_JSON_CHARACTERS = 60_000


def render_inspect_dialog(form: Form) -> None:
    form.set_title("Inspect", "wide")
    reply, details = form.tree.get_reply(form.target_id), form.workspace.inspect(form.target_id)
    with form.add_container("split"):
        with form.add_container("stack"):
            form.add_html(render_element("div", "bb-inspected", *_render_request(details["request"])))
            if form.add_button("download", "Download as JSON"):
                document = json.dumps(details, indent=2, ensure_ascii=False).encode()
                form.start_download(PendingDownload(f"reply-{reply.id}.json", "application/json", document))
        form.add_html(render_element("div", "bb-inspected", *_render_call_record(reply)))


def _render_request(request: Json | None) -> Iterator[Markup]:
    yield render_element("h3", "", "Request as sent")
    if not request:
        yield render_element(
            "p", "", "No request is recorded: it was never sent, is still running, or was interrupted."
        )
        return
    yield render_element(
        "small", "", f"POST {request['path']}, without its key. Attachments are shown by their digest."
    )
    yield _render_json({"headers": request["headers"], "body": request["body"]})


def _render_call_record(reply: Reply) -> Iterator[Markup]:
    yield render_element(
        "dl",
        "",
        *(
            render_element("dt", "", name) + render_element("dd", "", value)
            for name, value in _format_metadata(reply).items()
        ),
    )
    yield _render_list("Adaptations", reply.adaptations or ["None: the history and settings went as they are"])
    if notes := list(filter(None, (reply.why, *reply.notices))):
        yield _render_list("Notes", notes)
    attempts = [f"{attempt.error.message} Waited {attempt.waited_s:.1f} s." for attempt in reply.attempts]
    yield _render_list("Attempts", [*attempts, reply.error.message if reply.error else reply.status.capitalize()], "ol")
    if rates := reply.cost.rates:
        yield _render_list(f"Rates, from {rates.source}", _format_rates(rates))
    if reply.receipt.raw_usage:
        yield render_element("h3", "", "Usage as the provider reported it")
        yield _render_json(reply.receipt.raw_usage)


def _format_metadata(reply: Reply) -> dict[str, str]:
    usage, cost = reply.usage, reply.cost
    metadata = {
        "Model": reply.model,
        "Served by": reply.receipt.served_model,
        "Response id": reply.receipt.response_id,
        "Reply id": reply.id,
        "Ended": " · ".join(filter(None, (reply.status, reply.receipt.stop_reason))),
        "Took": format_duration(reply.timing.total_ms),
        "Tokens": usage and f"{format_number(usage.input_tokens)} in, {format_number(usage.output_tokens)} out",
        "Cost": format_cost(cost)
        + (f" ({cost.source})" if cost.source in ("reported", "computed", "estimated") else ""),
    }
    return {name: value or "not reported" for name, value in metadata.items()}


def _format_rates(rates: Rates) -> Iterator[str]:
    prices = {name: f"${rate.normalize():f}" for name, rate in rates if isinstance(rate, Decimal)}
    search_price = prices.pop("web_search", None)
    if prices:
        yield "Per million tokens: " + ", ".join(f"{name.replace('_', ' ')} {price}" for name, price in prices.items())
    if search_price:
        yield f"Per 1,000 web searches: {search_price}"


def _render_list(heading: str, lines: Iterable[str], tag: str = "ul") -> Markup:
    return render_element("h3", "", heading) + render_element(
        tag, "", *(render_element("li", "", line) for line in lines)
    )


def _render_json(document: Json) -> Markup:
    text = json.dumps(document, indent=2, ensure_ascii=False)
    if len(text) > _MAX_JSON_CHARACTERS:
        half = _MAX_JSON_CHARACTERS // 2
        text = f"{text[:half]}\n\n… {len(text) - 2 * half:,} characters are only in the download …\n\n{text[-half:]}"
    return render_element("div", "bb-prose", Markup(render_code_block(text, "json", highlight=True)))
