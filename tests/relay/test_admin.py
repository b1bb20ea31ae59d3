import re

import pytest
from django.contrib.auth.models import Permission, User

from jobs.testing import drain
from relay.models import Delivery, Pause
from seawall.models import AuditRecord

PAGE = "/admin/seawall_relay/delivery/"
BACKLOGS = "/admin/seawall_relay/backlog/"


def confirm(client, url, question, answer):
    """Submit a confirmation page's form, as a browser would."""
    form = {"confirmed": answer}
    for name, value in re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', question.text):
        form.setdefault(name, []).append(value)
    return client.post(url, form, follow=True).text


def test_a_deliverys_page_shows_its_timeline_in_order_with_bodies_as_text(admin_client, ended):
    delivery = ended(500, body=b"<script>ours</script>", key="<b>key</b>")
    url = f"{PAGE}{delivery.id}/change/"
    for verb, answer in [("settle", "failed"), ("replay", "yes")]:
        confirm(admin_client, url, admin_client.post(url, {"action": verb}), answer)

    page = admin_client.get(url).text

    history = ["Stored for ana", "Attempt 1 may have been", "answered 500", "Settled as failed by admin"]
    assert re.search(".*".join([*history, "Replayed by admin", "Waits for a worker"]), page, re.DOTALL)
    for text in ["<script>ours", "<script>theirs", "<b>key"]:
        assert text not in page
        assert text.replace("<", "&lt;").replace(">", "&gt;") in page


def test_the_list_finds_deliveries_and_says_what_to_do_without_any(admin_client, ended):
    assert "seawall token create" in admin_client.get(PAGE).text
    delivery = ended(500, key="order-7")

    for query in [
        {"q": delivery.id},
        {"q": "order-7"},
        {"q": "ORD"},
        {"state": "unknown", "upstream": "shop"},
    ]:
        assert "POST /orders" in admin_client.get(PAGE, query).text
    assert "No delivery matches search=nothing" in admin_client.get(PAGE, {"q": "nothing"}).text
    assert "Choose one of pending" in admin_client.get(PAGE, {"state": "odd"}).text


@pytest.mark.parametrize(
    ("status", "verb", "answer", "state", "record"),
    [
        (500, "settle", "delivered", "delivered", " as delivered"),
        (500, "settle", "failed", "failed", " as failed"),
        (400, "replay", "yes", "pending", ""),
        (500, "resend", "yes", "pending", ""),
        (400, "cancel", "yes", "cancelled", ""),
    ],
)
def test_each_action_asks_first_and_is_recorded(admin_client, ended, status, verb, answer, state, record):
    delivery = ended(status)

    question = admin_client.post(PAGE, {"action": verb, "_selected_action": delivery.id})
    assert f"{verb.capitalize()} 1 delivery?" in question.text
    assert Delivery.objects.get().state == delivery.state
    confirm(admin_client, PAGE, question, answer)

    assert Delivery.objects.values_list("state", "in_doubt").get() == (state, verb == "resend")
    assert str(AuditRecord.objects.first()) == f"admin: deliveries.{verb} {delivery.id}{record}"


def test_all_that_match_a_filter_are_replayed_and_unknown_ones_never(admin_client, ended):
    first, *_ = ended(400, "/a/1"), ended(400, "/a/2"), ended(500, "/a/3"), ended(400, "/b")
    url = f"{PAGE}?path=/a"

    question = admin_client.post(url, {"action": "replay", "_selected_action": first.id, "select_across": 1})

    assert "2 deliveries replayed." in confirm(admin_client, url, question, "yes")
    drain()
    assert [each.state for each in Delivery.objects.order_by("id")] == ["delivered"] * 2 + [
        "unknown",
        "failed",
    ]


def test_an_operator_pauses_and_resumes_an_upstream(admin_client, configure):
    assert 'name="resume" value="shop"' in admin_client.post(BACKLOGS, {"pause": "shop"}, follow=True).text
    assert 'name="pause" value="shop"' in admin_client.post(BACKLOGS, {"resume": "shop"}, follow=True).text
    assert "has no upstream" in admin_client.post(BACKLOGS, {"pause": "internal"}, follow=True).text
    assert [each.action for each in AuditRecord.objects.all()] == ["deliveries.resume", "deliveries.pause"]


def test_staff_need_a_permission_to_look_and_another_to_act(client, ended):
    delivery, staff = ended(500), User.objects.create_user("staff", is_staff=True)
    pages = [PAGE, f"{PAGE}{delivery.id}/change/", BACKLOGS]
    client.force_login(staff)
    assert {client.get(page).status_code for page in pages} == {403}

    staff.user_permissions.add(Permission.objects.get(codename="view_delivery"))

    assert {client.get(page).status_code for page in pages} == {200}
    for page in pages:
        client.post(
            page,
            {"action": "settle", "_selected_action": delivery.id, "confirmed": "failed", "pause": "shop"},
        )
    assert (Delivery.objects.get().state, Pause.objects.count()) == ("unknown", 0)


def test_a_deliverys_page_hides_the_value_of_an_added_header(admin_client, configure, ended):
    configure({"request_headers": ["X-Api-Key"]})
    delivery = ended(400, headers={"X-Api-Key": "hunter2"})

    page = admin_client.get(f"{PAGE}{delivery.id}/change/").text

    assert "Content-Type: application/json\nX-Api-Key: (hidden)" in page
    assert "hunter2" not in page


def test_the_form_for_a_recurring_delivery_lists_its_arguments_without_their_validators(admin_client):
    page = admin_client.get("/admin/seawall_jobs/job/enqueue/").text

    assert "relay.send(upstream: str, path: str = …" in page
