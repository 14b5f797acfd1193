"""Finding dead letters, reading them and sending them back."""

from playwright.sync_api import expect

from support.harness import bodies


def confirm(page, verb):
    page.get_by_role("dialog").get_by_role("button", name=verb).click()


def test_a_dead_letter_is_found_read_redriven_and_consumed(page, sign_in, ch):
    ch.exchange("topic", name="dlx")
    ch.bind(ch.queue(name="orders.dead"), "dlx", "orders.#")
    ch.queue({"x-dead-letter-exchange": "dlx"}, name="orders")
    ch.queue({"x-message-ttl": 1, "x-dead-letter-exchange": "amq.fanout"}, name="orders.wait")
    ch.bind("orders", "amq.fanout")
    ch.publish("orders.wait", '{"order":7}', headers={"tenant": "acme"})
    ch.reject(ch.fetch("orders").tag)
    ch.wait_ready("orders.dead", 1)
    ch.consume("orders")

    sign_in()
    page.get_by_role("link", name="Dead letters").click()
    expect(page.get_by_role("heading", name="orders.dead")).to_be_visible()
    page.locator("summary", has_text="in orders").click()
    page.get_by_text('{"order":7}').click()
    expect(page.get_by_role("listitem")).to_contain_text(
        ["Rejected in orders", "Expired in orders.wait"]
    )
    expect(page.get_by_text("acme")).to_be_visible()
    ch.quiet()

    page.get_by_role("button", name="Redrive", exact=True).click()
    confirm(page, "Redrive")
    expect(page.get_by_role("status")).to_contain_text("Moved 1 message.")
    expect(page.get_by_text("There are no dead letters.")).to_be_visible()
    delivery = ch.delivery()
    assert delivery.body == b'{"order":7}'

    page.goto("/#/queues/%2F/orders")
    expect(page.locator(".tile", has_text="Unacked")).to_have_text("Unacked1")
    ch.ack(delivery.tag)
    expect(page.locator(".tile", has_text="Unacked")).to_have_text("Unacked0")
    expect(page.locator(".tile", has_text="Ready")).to_have_text("Ready0")


def test_redriving_part_of_a_group_leaves_the_rest_and_the_other_groups(
    page, sign_in, ch, reject_into
):
    reject_into("dead", "mail", "m")
    reject_into("dead", "orders", "abc")
    sign_in("dead-letters")
    groups = page.locator(".group")
    expect(groups).to_contain_text(["3Rejectedin orders", "1Rejectedin mail"])

    groups.first.get_by_role("button").click()
    page.get_by_label("How many").fill("2")
    confirm(page, "Redrive")
    expect(groups).to_contain_text(["1Rejectedin mail", "1Rejectedin orders"])
    assert [bodies(ch.drain(name)) for name in ("orders", "dead")] == [["a", "b"], ["m", "c"]]


def test_a_redrive_that_cannot_be_done_says_why(page, sign_in, ch, reject_into):
    reject_into("dead", "orders", "a")
    sign_in("dead-letters/%2F/dead")
    page.get_by_role("button", name="Redrive all").click()
    page.get_by_label("To queue").fill("odrers")
    confirm(page, "Redrive")
    expect(page.get_by_role("status")).to_contain_text("no queue 'odrers'")

    ch.call("queue.delete", queue="orders")
    page.get_by_role("button", name="Redrive all").click()
    confirm(page, "Redrive")
    expect(page.get_by_role("status")).to_contain_text("no longer exists")
    ch.holds("dead", "a")


def test_parked_messages_and_those_behind_a_policy_and_two_exchanges_are_found(
    page, sign_in, dassie, ch
):
    ch.link(ch.exchange("fanout", name="first"), ch.exchange("fanout", name="second"))
    ch.link("second", "first")
    ch.bind(ch.queue(name="far"), "second")
    policy = {"pattern": "^full$", "definition": {"dead-letter-exchange": "first", "max-length": 1}}
    assert dassie.http("PUT", "/api/policies/%2F/cap", policy).status == 201
    ch.fill(ch.queue(name="full"), "abc")
    ch.publish(ch.queue({"x-delivery-limit": 0}, name="poisoned"))
    ch.reject(ch.fetch("poisoned").tag, requeue=True)
    ch.wait_ready("far", 2)

    sign_in("dead-letters")
    expect(page.locator(".group")).to_contain_text(
        ["2Queue fullin full", "1Delivery limitin poisoned"]
    )


def test_counts_from_the_head_of_a_long_queue_say_that_they_are_partial(page, sign_in, ch):
    route = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": ch.queue(name="dead")}
    ch.fill(ch.queue({"x-max-length": 0, **route}, name="full"), ["x"] * 1200)
    ch.wait_ready("dead", 1200)
    sign_in("dead-letters")
    expect(page.get_by_text("Grouped from the first 1,000 of 1,200 messages")).to_be_visible()
    expect(page.locator(".group")).to_contain_text("1,000+")

    page.get_by_role("button", name="Redrive", exact=True).click()
    page.get_by_label("To queue").fill(ch.queue(name="spare"))
    confirm(page, "Redrive")
    expect(page.get_by_role("status")).to_contain_text("Moved 1,200 messages.")
