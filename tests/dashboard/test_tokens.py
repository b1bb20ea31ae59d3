import json
import re
from datetime import timedelta
from io import StringIO

import pytest
from django.contrib.auth.models import Permission, User
from django.core.management import CommandError, call_command
from django.utils import timezone
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request
from rest_framework.test import APIRequestFactory

from dashboard.authentication import BearerAuthentication
from dashboard.models import Token
from seawall.interfaces.operators import is_operator
from seawall.models import AuditRecord

pytestmark = pytest.mark.django_db

PAGE = "/admin/seawall_dashboard/token/"


def token(*arguments):
    output = StringIO()
    call_command("token", *arguments, stdout=output)
    return output.getvalue()


def who(header):
    request = Request(APIRequestFactory().get("/", HTTP_AUTHORIZATION=header))
    found = BearerAuthentication().authenticate(request)
    return found and found[0].username


def audit():
    return list(AuditRecord.objects.order_by("id").values_list("action", flat=True))


def test_create_prints_only_a_token_of_a_new_user_who_cannot_log_in():
    printed = token("create", "storefront")

    assert re.fullmatch(r"[0-9a-f]{64}\n", printed)
    assert who(f"Bearer {printed.strip()}") == "storefront"
    user = User.objects.get()
    assert not any([user.has_usable_password(), user.is_staff, is_operator(user)])
    assert Token.objects.get().expiry is None
    assert audit() == ["token.create"]


def test_the_secret_is_in_no_row_and_no_listing():
    secret = token("create", "storefront").strip()

    assert secret not in str(list(Token.objects.values()))
    assert secret[:8] not in token("list") + token("list", "--json") + str(list(AuditRecord.objects.values()))


def test_an_existing_user_keeps_their_password_and_gains_what_is_asked():
    User.objects.create_user("ana", password="kept")

    token("create", " ana ", "--operator", "--group", "mobile")

    user = User.objects.get()
    assert user.check_password("kept")
    assert is_operator(user)
    assert [group.name for group in user.groups.all()] == ["mobile"]
    assert audit() == ["user.make_operator", "user.join_group", "token.create"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["two words"], "cannot name a user"),
        (["group:mobile"], "cannot name a user"),
        ([""], "cannot name a user"),
        (["Ana"], "Write ana"),
        (["gone"], "inactive"),
        (["new", "--group", ""], "cannot name a group"),
        (["new", "--expires", "soon"], "not a duration"),
        (["new", "--expires", "0"], "never expires"),
    ],
)
def test_a_create_that_cannot_work_says_why_and_leaves_nothing(arguments, message):
    User.objects.create_user("ana")
    User.objects.create_user("gone", is_active=False)

    with pytest.raises(CommandError, match=message):
        token("create", *arguments)

    assert (User.objects.count(), Token.objects.count(), audit()) == (2, 0, [])


@pytest.mark.parametrize("form", ["Bearer {}", "bearer {}", "BEARER   {} ", " Bearer\t{}"])
def test_the_scheme_is_read_in_any_case_and_spacing(form):
    assert who(form.format(token("create", "ana").strip())) == "ana"


@pytest.mark.parametrize(
    "header", ["Bearer", "Bearer a b", "Bearer \xff\xfe", "Bearer a\x00b", "Bearer ☃", "Bearer " + "a" * 9000]
)
def test_a_malformed_header_is_refused(header):
    with pytest.raises(AuthenticationFailed):
        who(header)


@pytest.mark.parametrize("header", ["", "Basic YTpi", "Bearerabc", "\xff"])
def test_another_scheme_is_left_to_other_classes(header):
    assert who(header) is None


def test_a_token_stops_working_when_it_expires():
    secret = token("create", "ana", "--expires", "90d").strip()
    assert who(f"Bearer {secret}") == "ana"
    assert abs(Token.objects.get().expiry - timezone.now() - timedelta(days=90)) < timedelta(minutes=5)

    row = Token.objects.get()
    row.expiry = timezone.now()
    row.save()

    with pytest.raises(AuthenticationFailed):
        who(f"Bearer {secret}")


@pytest.mark.parametrize("by", ["id", "user", "secret"])
def test_revoking_ends_the_token_named_and_no_other(by):
    secret = token("create", "ana").strip()
    (row,) = json.loads(token("list", "--json"))
    other = token("create", "ben").strip()

    token("revoke", (row | {"secret": secret})[by])

    with pytest.raises(AuthenticationFailed):
        who(f"Bearer {secret}")
    assert who(f"Bearer {other}") == "ben"
    assert audit()[-1] == "token.revoke"


def test_a_mistyped_secret_is_not_repeated_in_the_error():
    mistyped = token("create", "ana").strip()[:-1]

    with pytest.raises(CommandError, match="No token has") as error:
        token("revoke", mistyped)

    assert mistyped not in str(error.value)


def test_the_admin_lists_tokens_but_cannot_show_or_make_one(admin_client):
    secret = token("create", "ana").strip()
    row = Token.objects.get()

    for page in [PAGE, f"{PAGE}{row.pk}/change/"]:
        text = admin_client.get(page).text
        assert row.short_id in text
        assert secret[:8] not in text
    assert admin_client.get(f"{PAGE}add/").status_code == 403
    assert admin_client.get("/admin/knox/authtoken/add/").status_code == 404


def test_the_admin_revokes_after_a_confirmation(admin_client):
    token("create", "ana")
    action = {"action": "revoke", "_selected_action": Token.objects.get().pk}

    assert "Revoke 1 token?" in admin_client.post(PAGE, action).text
    assert Token.objects.exists()

    admin_client.post(PAGE, action | {"confirmed": "yes"})
    assert not Token.objects.exists()
    assert AuditRecord.objects.first().actor == "admin"


def test_staff_who_may_only_look_cannot_revoke(client):
    token("create", "ana")
    viewer = User.objects.create_user("viewer", is_staff=True)
    viewer.user_permissions.add(Permission.objects.get(codename="view_token"))
    client.force_login(viewer)

    page = client.post(
        PAGE, {"action": "revoke", "_selected_action": Token.objects.get().pk, "confirmed": "y"}
    )

    assert page.status_code == 200
    assert Token.objects.exists()
