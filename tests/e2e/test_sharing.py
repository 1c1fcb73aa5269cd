"""The Share dialog, and the shared file as a colleague opens it: from disk, with the network off."""

import re
from contextlib import contextmanager
from io import BytesIO

from playwright.sync_api import expect
from pypdf import PdfReader

from branchbook import Workspace
from branchbook.formats.importers.native_formats import read_native_file
from tests.support.app import get_button
from tests.support.factories.exports import build_marked_notebook, extract_all_text, get_contents, store_archive

HIDDEN_FIELDS = "server rates raw_usage signature text_signature briefing pdf pdf_text file judge_call"


def build_markup_payload(field):
    return f"{field} </script></title>'\"><img src=lost.png onerror=alert(1)><script>alert(2)</script><u>x</u>"


@contextmanager
def open_offline_page(browser, path, **options):
    """Fails on any request, alert, script error or Content Security Policy violation."""
    with browser.new_context(offline=True, **options) as context:
        page, errors = context.new_page(), []
        page.on(
            "request",
            lambda request: (
                request.url == path.as_uri() or request.url.startswith(("data:", "blob:")) or errors.append(request)
            ),
        )
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri())
        yield page
    assert not errors


def download_file(page, control, directory):
    with page.expect_download() as event:
        control.click()
    event.value.save_as(path := directory / event.value.suggested_filename)
    return path


def test_markup_in_every_field_is_shown_as_text(browser, workspace, tmp_path):
    fields = set()
    tree = store_archive(
        workspace, build_marked_notebook(lambda field: fields.add(field) or build_markup_payload(field))
    )
    workspace.exports.save(tree.notebook.id, path := tmp_path / "shared.html")
    with open_offline_page(browser, path) as page:
        page.locator(".bb-compare > summary").first.click()
        expect(page.locator(".bb-compare[open] .js-plotly-plot")).to_have_count(4)
        expect(page.locator(".bb-compare[open] del")).to_have_text("first_left")
        assert page.title() == build_markup_payload("first")
        # A tool's arguments are shown as JSON, which escapes quotes.
        page_text = page.locator("main").text_content().replace('\\"', '"')
        assert [
            field for field in fields - {"", *HIDDEN_FIELDS.split()} if build_markup_payload(field) not in page_text
        ] == []
        expect(page.locator("img, u, [onerror], main script")).to_have_count(0)
        (saved := tmp_path / "saved again.html").write_text(page.content(), "utf-8")
        assert get_contents(read_native_file(saved)) == get_contents(read_native_file(path))

    with open_offline_page(browser, path, java_script_enabled=False, viewport={"width": 375, "height": 700}) as page:
        expect(page.locator(".bb-scores")).to_contain_text("$0.292")
        assert page.locator("html").evaluate("root => root.scrollWidth") <= 375
        page.get_by_role("link", name="Next version").first.click()
        expect(page.get_by_text(build_markup_payload("edit"), exact=True)).to_be_in_viewport()
        printed = "".join(pdf_page.extract_text() for pdf_page in PdfReader(BytesIO(page.pdf())).pages)
        assert [word for word in ("$0.292", "second_b", "edit_reply", "Bad request") if word not in printed] == []


def test_share_blind_then_import_a_colleagues_votes(browser, app, page, tmp_path):
    with Workspace(app.home) as workspace:
        tree = store_archive(workspace, build_marked_notebook())
    page.goto(f"{app.url}/?notebook={tree.notebook.id}")
    get_button(page, "Share").click()
    dialog, preview = page.get_by_role("dialog"), page.frame_locator("iframe")
    expect(preview.locator(".bb-scores")).to_contain_text("$0.292")
    dialog.get_by_label("Chosen cells").click()
    labels = ["1. QFIRSTQ", "2. QMERGEQ", "Note: QNOTEQ", re.compile("Switch: QSWITCHQ"), "3. QSECONDQ"]
    expect(dialog.locator(".bb-checklist label")).to_have_text([*labels, "1. QEDITQ (branch 2)"])
    expect(page.locator(".bb-cell .bb-ordinal")).to_have_text(["1", "2", "3"])
    for choice in ("One branch", "Costs"):
        dialog.get_by_label(choice, exact=True).click()
    dialog.get_by_label("Your verdict").fill("A first thought")
    dialog.get_by_label("Your verdict").blur()
    expect(preview.locator(".bb-verdict")).to_contain_text("A first thought")
    dialog.get_by_label("Your verdict").fill("Typed at the last moment")
    text = extract_all_text(download_file(page, get_button(dialog, "Download"), tmp_path).read_bytes())
    assert [word in text for word in ("Typed at the last moment", "QEDITQ", "0.073")] == [True, False, False]

    dialog.get_by_label("Blind ballot", exact=True).click()
    expect(preview.locator("h1")).to_have_text("Blind ballot")
    path = download_file(page, get_button(dialog, "Download"), tmp_path)
    assert not re.findall("oak|yew|QMODELQ|Typed at|QSWITCHQ|QNOTEQ", path.read_text().split("<body")[1])

    def vote_as_zoe(voter_page, reply_text, directory_name):
        ballots, card = voter_page.locator(".bb-ballot"), voter_page.locator(".bb-card", has_text=reply_text)
        ballots.first.get_by_label(card.locator("header > b").text_content()[-1], exact=True).check()
        ballots.last.get_by_label("All bad").check()
        voter_page.get_by_label("Your name").fill("Zoë")
        return download_file(voter_page, get_button(voter_page, "Save my votes"), tmp_path / directory_name)

    with open_offline_page(browser, path) as voter_page:
        files = [vote_as_zoe(voter_page, "QFIRST_LEFTQ", "first")]
        voter_page.reload()
        files.append(vote_as_zoe(voter_page, "QFIRST_RIGHTQ", "after-reload"))
    with open_offline_page(browser, path) as second_voter_page:
        files.append(vote_as_zoe(second_voter_page, "QFIRST_LEFTQ", "namesake"))

    with Workspace(app.home) as workspace:
        reports = [workspace.imports.run(file) for file in files]
        updated_tree = workspace.notebooks.get(tree.notebook.id)
    assert [(len(report.skipped), len(report.notices)) for report in reports] == [(0, 0), (0, 1), (0, 1)]
    new_votes = [vote for key, vote in updated_tree.votes.items() if key not in tree.votes]
    assert [
        (vote.voter, [updated_tree.replies[best].text for best in vote.best], vote.blind) for vote in new_votes
    ] == [
        ("Zoë", ["QFIRST_RIGHTQ"], True),
        ("Zoë", [], True),
        ("Zoë (2)", ["QFIRST_LEFTQ"], True),
        ("Zoë (2)", [], True),
    ]
