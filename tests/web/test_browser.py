"""The main journeys, in headless Chromium. Any console error fails the test that caused it."""

import re

import pytest
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from ensue.web import dashboard, job_query
from ensue.web.pages import repairs
from ensue.web.standalone import _bearer_of
from support.browser import MARKUP, Shop, chromium, complaints_of
from support.waiting import wait_until

pytestmark = pytest.mark.only("sqlite")


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def shop(app):
    return Shop(app)


@pytest.fixture
def page(browser, app, serve):
    """Its dashboard is mounted under a prefix, so give it paths with no leading slash."""
    site = Starlette(routes=[Mount("/ops", dashboard(app, authorize=lambda _: True))])
    with browser.new_context(base_url=f"{serve(site)}/ops/", color_scheme="light") as context:
        page = context.new_page()
        complaints = complaints_of(page)
        yield page
        assert complaints == []


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def title(page):
    return page.get_by_role("heading", level=1)


def ticks(page):
    return page.get_by_label(re.compile("Tick job"))


def test_the_token_url_signs_in_and_leaves_the_address_bar(shop, page, serve):
    address = serve(dashboard(shop.app, authorize=_bearer_of("the-token", "ensue_test")))
    page.goto(f"{address}/?token=the-token")
    expect(title(page)).to_have_text("Overview")
    assert page.url == f"{address}/" and page.evaluate("document.cookie") == ""
    button(page, "Pause mail").click()
    expect(page.get_by_role("status")).to_have_text("Paused the queue mail.")


def test_find_a_failed_job_and_retry_it(shop, page):
    page.goto("jobs")
    page.get_by_role("link", name=re.compile(r"^Dead\s+\d")).last.click()
    expect(page).to_have_url(re.compile("state=dead"))
    page.get_by_label("Search").fill("no mailbox")
    button(page, "Filter").click()
    expect(ticks(page)).to_have_count(1)
    link(page, "send_receipt").click()
    expect(page.get_by_text("Traceback (most recent call last)")).to_be_visible()

    button(page, "Retry").click()
    expect(title(page)).to_contain_text("ready")
    page.wait_for_load_state()
    page.evaluate("window.notReloaded = true")
    shop.broken = False
    shop.drain()
    expect(title(page)).to_contain_text("succeeded")
    expect(page.get_by_text("from the dashboard")).to_be_visible()
    assert page.evaluate("window.notReloaded")


def test_a_refresh_keeps_typed_text_and_focus(shop, page):
    page.goto("jobs")
    search = page.get_by_label("Search")
    search.press_sequentially("half a th")
    newcomer = shop.login.enqueue("new")
    expect(page.get_by_label(f"Tick job {newcomer.id}", exact=True)).to_be_visible()
    page.keyboard.type("ought")
    expect(search).to_have_value("half a thought")
    expect(ticks(page)).to_have_count(shop.app.jobs.count())


def test_a_refresh_keeps_an_opened_traceback(shop, page):
    shop.app.jobs.retry(shop.dead)
    shop.drain()
    page.goto(f"jobs/{shop.dead}")
    first = page.get_by_text("Traceback (most recent call last)").first
    expect(first).to_be_hidden()
    page.locator("summary").first.click()
    first.focus()

    shop.broken = False
    shop.app.jobs.retry(shop.dead)
    shop.drain()  # the error above it goes, and a result comes
    expect(page.get_by_role("heading", name="Result")).to_be_visible()
    assert first.is_visible()
    expect(first).to_be_focused()


def test_cancel_ticked_jobs_after_confirming(shop, page):
    page.goto("jobs?name=login")
    chosen, questions = (shop.ready, shop.scheduled), []
    for job_id in chosen:
        page.get_by_label(f"Tick job {job_id}", exact=True).check()
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))

    page.once("dialog", lambda dialog: (questions.append(dialog.message), dialog.dismiss()))
    button(page, "Cancel").click()
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Cancel").click()
    expect(page.get_by_role("status")).to_have_text("Cancelled 2 jobs.")
    assert questions == ["Cancel the ticked jobs?"] and len(posts) == 1
    assert page.url.endswith("/ops/jobs?name=login")
    assert {job.id for job in shop.app.jobs.list(state="cancelled")} == set(chosen)

    page.get_by_label("Tick every job").check()
    assert [tick.is_checked() for tick in ticks(page).all()] == [True] * 3


def test_a_change_to_a_whole_filter_goes_on_by_itself_in_slices(shop, page, monkeypatch):
    monkeypatch.setattr(repairs, "_SLICE", 0)
    bulk, posts = shop.login.using(group="bulk"), []
    bulk.enqueue_many([("x",)] * 2500)
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    page.goto("jobs?group=bulk")
    link(page, "Cancel…").click()
    expect(page.get_by_text("2,500 jobs")).to_be_visible()
    latecomer = bulk.enqueue("late")
    button(page, "Cancel").click()
    expect(page.get_by_text("Cancelled 2,500 jobs.", exact=True)).to_be_visible()
    assert len(posts) >= 3
    assert {job.id for job in shop.app.jobs.list(state="ready")} == {shop.ready, latecomer.id}


def test_pause_and_resume_a_queue(shop, page):
    page.goto("")
    button(page, "Pause mail").click()
    expect(page.get_by_role("row").filter(has_text="mail")).to_contain_text("paused")
    assert shop.app.queues.paused() == ["mail"]
    button(page, "Resume mail").click()
    expect(button(page, "Pause mail")).to_be_visible()
    assert shop.app.queues.paused() == []


def test_a_filter_that_ran_out_of_time_keeps_looking(shop, page, monkeypatch):
    monkeypatch.setattr(job_query, "BROWSING", 0)
    monkeypatch.setattr(job_query, "SEARCHING", 0)
    for _ in range(2):
        shop.login.using(group="rare").enqueue("needle")
        shop.login.enqueue_many([("hay",)] * 70)

    page.goto("jobs?group=rare")
    expect(page.get_by_text("That is all.")).to_be_visible()
    expect(ticks(page)).to_have_count(2)

    page.goto("jobs?search=needle")  # which is costly, so it waits to be asked
    expect(ticks(page)).to_have_count(0)
    link(page, "Keep looking").click()
    expect(ticks(page)).to_have_count(1)


def test_follow_an_event_through_its_trace_to_a_job_and_back(shop, page):
    page.goto("events")
    page.get_by_role("link", name="OrderPlaced").click()
    expect(page.get_by_role("row").filter(has_text="send_receipt")).to_contain_text("No mailbox")
    link(page, "send_receipt").click()
    expect(title(page)).to_contain_text("dead")
    page.get_by_role("link", name=f"OrderPlaced #{shop.event}").click()
    expect(page).to_have_url(re.compile(f"/ops/events/{shop.event}$"))


def test_a_node_of_the_map_leads_to_its_dead_jobs(shop, page):
    page.goto("map")
    node = page.get_by_role("link", name="send_receipt")
    expect(node).to_contain_text("1 dead")
    node.click()
    expect(page).to_have_url(re.compile(r"/jobs\?name=send_receipt&state=dead"))
    expect(ticks(page)).to_have_count(1)


def test_resume_a_stuck_saga(shop, page):
    page.goto("sagas?status=stuck")
    link(page, "Checkout:A-1").click()
    expect(page.get_by_text("It is stuck on")).to_contain_text("The ledger refused")
    shop.broken = False
    button(page, "Resume").click()
    expect(page.get_by_role("status")).to_have_text("Resumed Checkout:A-1.")
    shop.drain()
    page.reload()
    expect(title(page)).to_contain_text("finished")


def test_by_keyboard_alone(shop, page):
    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    def arrive(pattern):
        page.wait_for_url(re.compile(pattern))

    page.goto("")
    press("g", "j")
    arrive("/jobs$")
    press("/")
    page.keyboard.type("jgxk/")
    expect(page.get_by_label("Search")).to_have_value("jgxk/")
    press("ControlOrMeta+a", *"login", "Enter")
    arrive(r"/jobs\?search=login$")
    press("j", "j", "j", "k", "x")
    assert [tick.is_checked() for tick in ticks(page).all()] == [False, True, False]
    press("Enter")
    arrive(f"/jobs/{shop.scheduled}$")
    press("g", "e")
    arrive("/events$")
    press("/", "Escape", "g", "d")
    arrive("/dead$")


def test_the_theme_follows_the_system_until_it_is_switched(page):
    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).color")
        return min(map(float, re.findall(r"[\d.]+", colour)[:3])) > 127

    page.goto("")
    assert not is_dark()
    button(page, "Switch between light and dark").click()
    page.goto("jobs")
    assert is_dark()
    button(page, "Switch between light and dark").click()
    wait_until(lambda: not is_dark())
    page.emulate_media(color_scheme="dark")
    wait_until(is_dark)


def test_every_page_fits_a_phone_and_runs_no_markup(app, page):
    shop, dialogs, too_wide = Shop(app, label=MARKUP, note=MARKUP + "W" * 200), [], {}
    page.on("dialog", lambda dialog: (dialogs.append(dialog.message), dialog.dismiss()))
    page.set_viewport_size({"width": 360, "height": 740})
    for path in shop.pages():
        if path not in ("/health", "/metrics"):
            assert page.goto(path[1:]).ok
            assert page.locator("main script, main img").count() == 0, path
            if (width := page.evaluate("document.documentElement.scrollWidth")) > 360:
                too_wide[path] = width
    assert (dialogs, too_wide) == ([], {})
    page.goto(f"jobs/{shop.dead}")
    expect(title(page)).to_contain_text(MARKUP)
