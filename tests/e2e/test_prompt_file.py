from playwright.sync_api import expect


def select_option(page, label, option):
    page.get_by_role("combobox", name=label).fill(option)
    page.get_by_role("option", name=option, exact=True).click()


def test_columns_and_encoding_are_chosen_under_the_upload(app, page):
    table = "Question,Answer,Label\nΠόσα νησιά έχει η χώρα και πού βρίσκονται,πολλά,geo\n"
    page.goto(f"{app.url}/experiments")
    upload = {"name": "set.csv", "mimeType": "text/csv", "buffer": table.encode("cp1253")}
    page.locator("input[type=file]").set_input_files(upload)
    select_option(page, "Column", "Question")
    preview_cells = page.locator(".bb-scores td")
    expect(preview_cells).to_have_text(["Πόσα νησιά έχει η χώρα και πού βρίσκονται", "πολλά"])
    expect(page.get_by_text("The encoding was detected as")).to_be_visible()

    select_option(page, "Expected answers", "Label")
    expect(preview_cells.last).to_have_text("geo")
    select_option(page, "Encoding", "cp1252")
    expect(preview_cells.first).to_contain_text("íçóéÜ")
    expect(page.get_by_text("The encoding was detected as")).to_have_count(0)
    select_option(page, "Encoding", "utf-8")
    expect(page.get_by_text("line 2 is not valid utf-8")).to_be_visible()


def test_import_names_a_legacy_encoding_and_takes_another(app, page):
    chat = '[{"role": "user", "content": "Où est le café, près de la gare? Réponds en français."}]'
    page.goto(f"{app.url}/import")
    upload = {"name": "chat.json", "mimeType": "application/json", "buffer": chat.encode("cp1252")}
    page.locator("input[type=file]").set_input_files(upload)
    expect(page.get_by_text("The encoding was detected as cp1252")).to_be_visible()
    select_option(page, "Encoding", "cp1251")
    expect(page.get_by_text("The encoding was detected as")).to_have_count(0)
    page.locator(".st-key-import-start button").click()
    expect(page.locator(".st-key-rows-imported")).to_contain_text("cafй")
