"""Every page of a busy shop, light, dark and narrow. SCREENSHOTS=DIRECTORY keeps the pictures."""

import json
import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

SCHEMES = {"light": "rgb(247, 245, 242)", "dark": "rgb(21, 20, 19)"}


def order(number):
    lines = [{"sku": "TEA-250", "quantity": 1 + number % 3}]
    return json.dumps({"order": 81_200 + number, "total": 12.5 * number, "lines": lines})


@pytest.fixture
def shop(dassie, ch):
    ch.exchange("topic", name="shop")
    ch.bind(ch.queue(name="orders.dead", durable=True), ch.exchange("fanout", name="dlx"))
    route = {"x-dead-letter-exchange": "dlx"}
    queues = {
        "orders.new": route,
        "orders.payment": {**route, "x-queue-type": "quorum", "x-delivery-limit": 0},
        "orders.reserve": {**route, "x-message-ttl": 1},
        "mail.outbox": {"x-delayed-retry-min": 600_000},
        "audit": {"x-queue-type": "stream"},
        "reports." + "very-long-name." * 12: {},
    }
    for name, arguments in queues.items():
        ch.bind(ch.queue(arguments, name=name, durable=True), "shop", name)
    for name, count in (("orders.payment", 3), ("orders.new", 12), ("orders.reserve", 2)):
        for number in range(1, count + 1):
            properties = {"content_type": "application/json", "headers": {"tenant": "north"}}
            ch.publish(name, order(number), "shop", delivery_mode=2, **properties)
            if name != "orders.reserve":
                ch.reject(ch.fetch(name).tag, requeue=name == "orders.payment")
    ch.fill("mail.outbox", [f"Your order {number} is on its way" for number in range(340)])
    ch.nack(ch.fetch("mail.outbox").tag, requeue=True)
    ch.fill("audit", map(order, range(90)))
    ch.qos(20)
    ch.consume("mail.outbox", consumer_tag="mailer-1")
    ch.consume("audit", {"x-stream-automatic-offset-tracking": True}, consumer_tag="archiver")
    ch.wait_ready("orders.dead", 17)
    dassie.http("PUT", "/api/queues/%2F/orders.reserve/pause")


def look(page, name):
    for width in (420, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width, name
        for scheme, colour in SCHEMES.items():
            page.emulate_media(color_scheme=scheme)
            expect(page.locator("body")).to_have_css("background-color", colour)
            if directory := os.environ.get("SCREENSHOTS"):
                path = Path(directory, f"{name}-{scheme}-{width}.png")
                page.screenshot(path=path, full_page=True, caret="initial")


@pytest.mark.usefixtures("shop")
def test_each_page_fits_the_window_and_follows_the_colour_scheme(page, sign_in):
    page.goto("/")
    expect(page.get_by_label("Password")).to_be_visible()
    look(page, "sign-in")
    sign_in()
    pages = {
        "overview": ("", "mail.outbox"),
        "queues": ("queues", "Paused"),
        "queue": ("queues/%2F/mail.outbox", "Your order 22 "),
        "stream": ("queues/%2F/audit", "81209"),
        "connections": ("connections", "1 connection"),
        "consumers": ("consumers", "archiver"),
        "dead-letters": ("dead-letters", "orders.payment"),
    }
    for name, (address, text) in pages.items():
        page.goto(f"/#/{address}")
        expect(page.get_by_role("main")).to_contain_text(text)
        look(page, name)
    page.locator("summary", has_text="orders.payment").click()
    page.locator(".message").first.click()
    expect(page.get_by_role("heading", name="History")).to_be_visible()
    page.mouse.move(0, 0)
    look(page, "history")
    page.get_by_role("button", name="Redrive", exact=True).first.click()
    look(page, "redrive")


def test_a_chosen_theme_overrules_the_system_and_outlasts_a_reload(page, sign_in):
    page.emulate_media(color_scheme="light")
    sign_in()
    page.get_by_role("button", name="Theme: system").click()
    page.get_by_role("button", name="Theme: light").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", SCHEMES["dark"])
