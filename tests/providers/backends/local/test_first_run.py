import re

from playwright.sync_api import expect

from tests.support.app import App, get_button, get_lane, launch_chromium


def test_the_starter_download_survives_a_reload_and_fills_the_lineup(hub, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    (home / "config.toml").write_text("discover = false")
    hub.flowing.clear()
    with launch_chromium() as browser, App(home) as app:
        page = browser.new_page()
        page.goto(app.url)
        download_button = get_button(page, "Download two small models (999 MB)")
        expect(download_button).to_be_visible()
        assert hub.seen == []

        download_button.click()
        get_button(page, "Cancel").click()
        download_button.click()
        progress = page.get_by_text(re.compile(r"[1-9]\d* MB of 999 MB"))
        expect(progress).to_be_visible()
        page.reload()
        expect(progress).to_be_visible()

        hub.flowing.set()
        expect(get_lane(page, 0)).to_contain_text("smollm2-135m-instruct")
        expect(get_lane(page, 1)).to_contain_text("smollm2-360m-instruct")
