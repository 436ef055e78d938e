"""The viewer and `EventSource`, in the system's Chromium."""

import re
import shutil

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.patience import PATIENCE_S
from tests.server.hosting import TOKEN, Running
from tests.sessions.support import reply, user
from threadkeep.server import create_app

MARKUP = '<img src="x" onerror="document.title=1"><b class="planted">bold</b>'
OFFLINE = [
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
]

expect.set_options(timeout=1000 * PATIENCE_S)


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def page(browser):
    """Fails a test whose page throws, breaks its policy or asks another host for anything."""
    faults = []
    with browser.new_context(viewport={"width": 1200, "height": 800}) as context:
        context.set_default_timeout(1000 * PATIENCE_S)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on(
            "console", lambda line: line.type == "error" and "Failed to load" not in line.text and faults.append(line)
        )
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent))
        yield page
    assert faults == []


@pytest.fixture
def link(http_url):
    """Without the slash after the prefix, as people type it."""
    return f"{http_url}#token={TOKEN}"


def test_the_page_has_a_strict_policy(http_url):
    policy = httpx.get(f"{http_url}/", trust_env=False).headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


def test_it_asks_for_a_token_keeps_it_out_of_the_address_and_obeys_a_revocation(page, http_url, local):
    local.for_user("ada").session("s", create=True).append(user("Hers"))
    local.for_user("bob").session("t", create=True).append(user("His"))
    token = local.tokens.create(user="ada", read_only=True)
    page.goto(f"{http_url}/#token=wrong")
    expect(page.locator("#sign-in")).to_contain_text("wrong")
    assert "token" not in page.url
    page.get_by_label("Token").fill(token.secret)
    page.keyboard.press("Enter")
    expect(page.locator(".row strong")).to_have_text(["Hers"])
    page.reload()
    page.locator(".row").click()
    expect(page.locator(".message .text").first).to_have_text("Hers")
    local.tokens.revoke(token.id)
    expect(page.locator("#sign-in")).to_be_visible()
    assert "Hers" not in page.content()


def test_stored_text_is_only_text_and_details_are_folded(page, link, local, tmp_path):
    (project := tmp_path / "project").mkdir()
    session = local.for_user(MARKUP).for_project(project).session(f"a/../ü #&{MARKUP}", create=True)
    call = {"id": "c", "type": "function", "function": {"name": MARKUP, "arguments": MARKUP}}
    session.append(user(MARKUP), reply(MARKUP, tool_calls=[call]), thinking=MARKUP)
    with session.track():
        (project / "<img src=x>").write_text(f"{MARKUP}\n")
    session.append({"role": "tool", "tool_call_id": "c", "content": MARKUP}, {"role": MARKUP, "content": "odd"})
    session.append(user(MARKUP) | {"additional_kwargs": {"lc_source": "summarization"}})
    session.record_usage({"input_tokens": 1200, "output_tokens": 300}, model=MARKUP)
    page.goto(link)
    expect(page.locator(".figures dd").first).to_have_text("1.5K")
    expect(page.locator(".bars .label", has_text=MARKUP)).to_have_count(2)  # the model and the largest session
    page.get_by_label("Search messages").fill("onerror")
    expect(page.locator(".row mark").first).to_have_text("onerror")
    page.locator(".row").first.click()
    expect(page.locator("main h1")).to_have_text(MARKUP)
    expect(page.locator(".message.summary")).to_contain_text("Summary")
    for kind in ("thinking", "call"):
        expect(page.locator(f".{kind} > :not(summary)")).to_have_count(0)
        page.locator(f".{kind} > summary").click()
        expect(page.locator(f".{kind} > :not(summary)")).to_have_text(MARKUP)
    page.locator(".changes > summary").click()
    expect(page.locator(".patch .added")).to_have_text(f"+{MARKUP}")
    expect(page.locator("main img, #sessions img, .planted, .problem")).to_have_count(0)
    page.get_by_role("link", name="Files").click()
    expect(page.locator(".turn .file b")).to_have_text("<img src=x>")


def test_long_lists_and_transcripts_are_paged(page, link, local):
    for number in range(55):
        local.session(number, create=True)
    local.session("long", create=True).append([user(f"line{number}x") for number in range(250)])
    page.goto(f"{link}&session=long")
    messages = page.locator(".transcript .text")
    expect(messages).to_have_count(100)
    expect(messages.last).to_be_in_viewport()
    page.get_by_text("Older sessions").click()
    expect(page.locator(".row")).to_have_count(56)
    for count in (200, 250):
        page.get_by_text("Earlier messages").click()
        expect(messages).to_have_count(count)
    expect(page.get_by_text("Earlier messages")).to_have_count(0)
    page.get_by_label("Search messages").fill("line7x")
    page.locator(".row:has(mark)").click()
    expect(page.locator(".found .text")).to_have_text("line7x")
    expect(page.locator(".found")).to_be_in_viewport()
    for count in (157, 250):
        page.get_by_text("Later messages").click()
        expect(messages).to_have_count(count)
    assert messages.all_text_contents() == [f"line{number}x" for number in range(250)]


def test_text_arrives_live_and_is_never_shown_twice(page, link, local):
    session = local.session("s", create=True)
    session.append(user("Hi"))
    shown = page.locator(".message:visible .text")
    with session.run() as run:
        run.emit("Let me ")
        page.goto(f"{link}&session=s")
        run.emit([{"type": "AIMessageChunk", "content": [{"type": "text", "text": "look."}]}, {}])
        expect(page.locator(".draft .text")).to_have_text("Let me look.")
        session.append(reply("Let me look."))
        run.emit({"text": "Found"})
        expect(shown).to_have_text(["Hi", "Let me look.", "Found"])
        session.append(reply("Found it."))
    expect(shown).to_have_text(["Hi", "Let me look.", "Found it."])
    session.append(user("No run wrote this"))
    expect(shown.last).to_have_text("No run wrote this")
    session.rewind(-1, files=False)
    expect(shown).to_have_count(3)
    session.delete()
    expect(page.get_by_role("alert")).to_contain_text("no session")


def test_it_fits_a_phone_and_follows_the_colour_scheme(page, link, local):
    local.session("x" * 200, create=True).append(user("w" * 500), reply("y" * 30_000))
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(link)
    expect(page.locator("main")).to_be_hidden()
    page.locator(".row").click()
    expect(page.locator("aside")).to_be_hidden()
    page.get_by_text("Show 10,000 more characters").click()
    expect(page.locator(".assistant .text").first).to_have_text(re.compile("^y{30000}$"))
    for element in ("html", ".scroller"):
        assert page.locator(element).evaluate("element => element.scrollWidth") <= 360
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 23, 26)")
    page.locator(".back").click()
    expect(page.locator(".row")).to_be_visible()


LISTEN = """token => {
  const source = new EventSource(`api/events?stream=s&token=${encodeURIComponent(token)}`);
  window.seen = [];
  source.onmessage = (event) => seen.push(JSON.parse(event.data));
  source.addEventListener("binary", (event) => seen.push([...atob(event.data)].map((c) => c.charCodeAt(0))));
  window.begun = new Promise((resolve) => source.addEventListener("message", () => resolve()));
  window.ended = new Promise((done) => (source.onerror = () => source.readyState === source.CLOSED && done(seen)));
}"""


def test_an_event_source_resumes_after_a_restart_and_stops_at_the_end(page, local):
    with Running(create_app(local, token=TOKEN), timeout_graceful_shutdown=0.01) as server:
        page.goto(server.url)
        page.evaluate(LISTEN, TOKEN)
        local.stream("s").append("one\r\n\r\ndata: two")
        page.evaluate("begun")
        server.stop()
        local.stream("s").close([b"\0\xff", {"last": True}])
        server.start()
        assert page.evaluate("ended") == ["one\r\n\r\ndata: two", [0, 255], {"last": True}]
