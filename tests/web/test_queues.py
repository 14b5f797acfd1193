"""The overview, the lists and one queue's page."""

import re

from playwright.sync_api import expect


def first_column(page):
    return page.locator("tbody td:first-child")


def test_of_ten_thousand_queues_the_browser_gets_one_page(page, sign_in, ch):
    for number in range(10_000):
        ch.send("queue.declare", queue=f"q{number:04}", nowait=True)
    ch.publish("q7777")
    ch.sync()
    replies = []
    page.on("response", replies.append)

    sign_in("queues")
    expect(page.get_by_text("1–50 of 10,000 queues")).to_be_visible()
    page.get_by_role("button", name="Next").click()
    expect(first_column(page).first).to_have_text("q0050")
    page.get_by_role("button", name="Ready").click()
    expect(first_column(page).first).to_have_text("q7777")
    page.get_by_role("searchbox").fill("Q999")
    expect(first_column(page)).to_have_count(10)
    assert max(len(reply.body()) for reply in replies) < 50_000

    page.reload()
    expect(first_column(page)).to_have_count(10)
    page.goto("/#/queues?page=999")
    expect(first_column(page).first).to_have_text("q0000")


def test_the_keyboard_alone_finds_a_queue_and_reads_a_message(page, sign_in, ch):
    for name in ("mail", "orders.new", "orders.paid"):
        ch.publish(ch.queue(name=name), f"for {name}")
    sign_in()
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    page.keyboard.type("gq")
    expect(first_column(page)).to_have_count(3)
    page.keyboard.type("/orders")
    expect(first_column(page)).to_have_count(2)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("j")

    # A refresh that moves the row must not take the focus from it.
    ch.queue(name="orders.late")
    ch.call("queue.delete", queue="orders.new")
    expect(first_column(page)).to_have_text(["orders.late", "orders.paid"])
    page.keyboard.press("Enter")
    expect(page.get_by_text("for orders.paid")).to_be_visible()
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator("pre")).to_have_text("for orders.paid")


def test_bodies_show_as_json_text_or_hex_and_no_digit_is_lost(page, sign_in, ch):
    text = '\ufeff{"id":9007199254740993,"price":1.10,"tags":[ ],"note":"a, \\"b\\": {c}"}'
    ch.queue(name="q")
    ch.publish("q", text, headers={"trace": 9007199254740995})
    ch.publish("q", b"\xff\x00AB\n")
    ch.publish("q", "word " * 100_000)
    sign_in("queues/%2F/q")
    json, binary, long = (page.locator(".message").nth(index) for index in range(3))

    json.click()
    assert json.locator("pre").text_content().splitlines() == [
        "{",
        '  "id": 9007199254740993,',
        '  "price": 1.10,',
        '  "tags": [],',
        '  "note": "a, \\"b\\": {c}"',
        "}",
    ]
    expect(json).to_contain_text("9007199254740995")
    json.get_by_role("button", name="Text").click()
    assert json.locator("pre").text_content() == text
    binary.click()
    expect(binary.locator("pre")).to_have_text("ff 00 41 42 0a ..AB.")
    long.click()
    expect(long.get_by_text("The first 256 KiB of 488.3 KiB")).to_be_visible()
    assert [message.redelivered for message in ch.drain("q")] == [False] * 3


def test_pause_resume_and_purge_ask_first(page, sign_in, dassie, ch):
    ch.fill(ch.queue(name="q"), "ab")
    sign_in("queues/%2F/q")
    dialog = page.get_by_role("dialog")

    page.get_by_role("button", name="Purge").click()
    expect(dialog).to_contain_text("q has 2 messages waiting")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Pause").click()
    page.keyboard.press("Escape")
    expect(dialog).to_have_count(0)
    assert (dassie.queue_info("q")["messages"], dassie.queue_info("q")["paused"]) == (2, False)

    for verb, paused in (("Pause", True), ("Resume", False)):
        page.get_by_role("button", name=verb).click()
        dialog.get_by_role("button", name=verb).click()
        expect(page.get_by_role("status")).to_contain_text(f"{verb}d q.")
        assert dassie.queue_info("q")["paused"] is paused

    page.get_by_role("button", name="Purge").click()
    dialog.get_by_role("button", name="Purge").click()
    expect(page.get_by_text("No message is waiting.")).to_be_visible()
    assert ch.get("q") is None


def test_the_charts_follow_the_broker_and_the_page_says_when_it_is_gone(page, sign_in, dassie, ch):
    ch.queue(name="q")
    sign_in()
    expect(page.locator(".legend").last).to_contain_text("Ready0")
    ch.fill("q", ["x"] * 70)
    expect(page.locator(".legend").first).to_contain_text(re.compile(r"Published[1-9]"))
    expect(page.locator(".legend").last).to_contain_text("Ready70")
    # The line ends seven eighths up a scale of 80.
    expect(page.locator("path.series-0:not(.dot)").last).to_have_attribute(
        "d", re.compile(r"L100.00 12.50$")
    )

    dassie.kill()
    expect(page.locator("#problem")).to_contain_text("The broker does not answer.")
    dassie.start()
    expect(page.locator("#problem")).to_be_hidden()


def test_a_consumer_leads_to_its_connection(page, sign_in, dassie, ch):
    other = dassie.channel()
    other.consume(other.queue(name="q"), consumer_tag="worker-1")
    sign_in("consumers")
    address = f"127.0.0.1:{other.conn.sock.getsockname()[1]}"
    page.get_by_role("row", name="worker-1").get_by_role("link", name=address).click()
    expect(first_column(page)).to_have_text([address])


def test_a_cluster_shows_its_nodes_and_a_single_broker_does_not(page, sign_in):
    sign_in()
    expect(page.get_by_role("heading", name="Resources")).to_be_visible()
    expect(page.get_by_role("heading", name="Nodes")).to_be_hidden()
    nodes = [
        {"name": "a", "raft": {"id": 1, "role": "leader", "term": 4, "lag": 0}},
        {"name": "b", "raft": {"id": 2, "role": "follower", "term": 4, "lag": 1200}},
    ]
    page.route("**/api/nodes", lambda route: route.fulfill(json=nodes))
    expect(page.get_by_role("row", name="b follower 4 1,200")).to_be_visible()
