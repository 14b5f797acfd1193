"""Signing in, hostile names and bodies, and other sites."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect

ASSETS = Path(__file__).parents[2] / "src" / "http" / "web" / "assets"
MARKUP = "<img src=x onerror=alert(1)>\"'&amp; /?#%2F é"


def test_every_file_is_served_without_a_login_and_under_the_policy(dassie):
    files = [path for path in ASSETS.rglob("*") if path.is_file()]
    assert files
    for path in files:
        reply = dassie.http("GET", f"/assets/{path.relative_to(ASSETS)}", auth=None)
        assert reply.body == path.read_bytes(), path
        assert reply.headers["content-security-policy"].startswith("default-src 'none'")


def test_a_wrong_password_is_refused_and_signing_out_forgets_the_right_one(page, sign_in, context):
    sign_in(password="wrong")
    expect(page.get_by_role("alert")).to_contain_text("Cannot sign in")
    sign_in()
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    page.reload()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Password")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0
    assert context.cookies() == []


def test_a_user_with_few_rights_sees_their_share_until_they_are_deleted(page, sign_in, dassie, ch):
    ch.publish(ch.queue(name="q"), "secret")
    user = {"password": "pässwörd:€", "tags": "management"}
    assert dassie.http("PUT", "/api/users/ren%C3%A9e", user).status == 201
    nothing = {"configure": "", "write": "", "read": ""}
    assert dassie.http("PUT", "/api/permissions/%2F/ren%C3%A9e", nothing).status == 201

    sign_in("", "renée", user["password"])
    page.get_by_role("link", name="q", exact=True).click()
    expect(page.get_by_role("main")).to_contain_text("refused")
    expect(page.get_by_text("secret")).to_have_count(0)
    dassie.http("DELETE", "/api/users/ren%C3%A9e")
    expect(page.get_by_label("Password")).to_be_visible()


def test_markup_in_names_headers_and_bodies_stays_text(page, sign_in, ch, reject_into):
    reject_into(f"dead {MARKUP}", MARKUP, [MARKUP], headers={MARKUP: MARKUP})
    ch.consume(MARKUP, consumer_tag=MARKUP)

    def shows_it(times):
        expect(page.get_by_role("main").get_by_text(MARKUP, exact=True)).to_have_count(times)
        expect(page.locator("main img")).to_have_count(0)

    sign_in("consumers")
    shows_it(2)
    page.get_by_role("link", name=MARKUP).click()
    expect(page).to_have_title(f"{MARKUP} · Dassie")
    page.get_by_role("link", name="Dead letters").click()
    page.locator(".group summary").click()
    page.locator(".message").click()
    # The group, the preview, the body, the history's queue and key, and both sides of the header.
    shows_it(7)
    page.get_by_role("button", name="Redrive", exact=True).click()
    page.keyboard.press("Enter")
    assert ch.delivery().body.decode() == MARKUP


def test_a_history_that_a_publisher_made_up_breaks_nothing(page, sign_in, ch):
    odd = {"queue": "q", "reason": "constructor", "time": 1 << 62, "routing-keys": 5, "count": "x"}
    ch.queue(name="q")
    for history in ("text", [None, 1, {"queue": 2}], [odd]):
        ch.publish("q", "body", headers={"x-death": history})
    sign_in("queues/%2F/q")
    for index in range(3):
        page.locator("summary").nth(index).click()
    expect(page.locator("pre")).to_have_count(3)
    expect(page.get_by_role("listitem")).to_contain_text(["constructor in q"])


def test_an_address_cannot_aim_a_queues_buttons_at_another_route(page, sign_in):
    sign_in("queues/%2E%2E/overview")
    expect(page.locator("#problem")).to_contain_text('cannot put the name ".."')
    expect(page.get_by_role("button", name="Purge")).to_be_hidden()


@pytest.fixture
def other_site(tmp_path):
    """Serves `tmp_path` from another origin."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_another_site_can_neither_act_nor_frame_the_page(
    page, sign_in, context, dassie, ch, reject_into, other_site, tmp_path
):
    reject_into("dead", "orders", "a")
    sign_in("dead-letters")
    expect(page.locator(".group")).to_be_visible()

    broker = f"http://127.0.0.1:{dassie.http_port}"
    (tmp_path / "index.html").write_text(f'<iframe src="{broker}/"></iframe>')
    tab = context.new_page()
    with tab.expect_console_message(lambda message: "frame-ancestors" in message.text):
        tab.goto(other_site)
    # With no cookie and no password in the browser's keeping, this is all that a site can send.
    redrive = f"{broker}/api/queues/%2F/dead/redrive"
    options = {"method": "POST", "mode": "no-cors", "credentials": "include", "body": "{}"}
    with tab.expect_response(redrive) as reply:
        tab.evaluate("([url, options]) => void fetch(url, options)", [redrive, options])
    assert reply.value.status in (401, 403)
    ch.holds("dead", "a")
