import json
import re
from datetime import timedelta
from io import StringIO

import pytest
from django.contrib.auth.models import Permission, User
from django.core.management import CommandError, call_command
from django.utils import timezone
from rest_framework.exceptions import AuthenticationFailed, PermissionDenied
from rest_framework.request import Request
from rest_framework.test import APIRequestFactory

from dashboard.authentication import BearerAuthentication
from dashboard.models import Token
from seawall.identities import recognise
from seawall.models import AuditRecord, Submission
from seawall.operators import is_operator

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

    assert secret[:8] not in str(list(Token.objects.values()))
    assert secret[:8] not in token("list") + token("list", "--json") + str(list(AuditRecord.objects.values()))


@pytest.mark.parametrize("flags", [[], ["--operator"], ["--group", "mobile"], ["--metrics"]])
@pytest.mark.parametrize(
    "sign",
    [{"password": "md5$a$b"}, {"last_login": timezone.now()}, {"email": "ops@example.com"}],
    ids=lambda it: next(iter(it)),
)
def test_a_persons_account_gets_no_token_and_no_role_without_a_confirmation(flags, sign):
    User.objects.create(username="ops", **sign)

    with pytest.raises(CommandError, match="ops exists and has .* --existing-user"):
        token("create", "ops", *flags)

    user = User.objects.get()
    assert not any([is_operator(user), user.groups.exists(), Token.objects.exists(), audit()])


def test_a_metrics_token_reads_metrics_and_nothing_else_even_if_its_user_is_an_operator(client, settings):
    settings.SEAWALL = {"upstreams": {"shop": {"url": "http://127.0.0.1:9", "relay": {"callers": ["ops"]}}}}
    token("create", "ops", "--operator")
    header = f"Bearer {token('create', 'ops', '--metrics').strip()}"
    client.defaults["HTTP_AUTHORIZATION"] = header

    assert "seawall_redis_up" in client.get("/metrics").text
    assert recognise(header) is None  # The relay's entry in front of Django asks this.
    for path in ["/api/v1/jobs/", "/api/v1/deliveries/", "/api/schema/", "/api/docs/", "/relay/shop/refunds"]:
        for refused in (client.get(path), client.post(path)):
            assert (refused.status_code, refused.json()["detail"]) == (
                403,
                "This token can only read metrics.",
            )
    with pytest.raises(PermissionDenied):  # As in a view of the site's own.
        who(header)
    assert [row["scope"] for row in json.loads(token("list", "--json"))] == ["metrics", "full"]


@pytest.mark.parametrize(("flags", "status"), [([], 403), (["--metrics"], 200), (["--operator"], 200)])
def test_metrics_are_for_metrics_tokens_and_operators(client, flags, status):
    headers = {"Authorization": f"Bearer {token('create', 'prometheus', *flags).strip()}"}

    assert client.get("/metrics", headers=headers).status_code == status


def test_a_confirmed_existing_user_keeps_their_password_and_gains_what_is_asked():
    User.objects.create_user("ana", password="kept")

    token("create", " ana ", "--operator", "--group", "mobile", "--existing-user")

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
        (["new", "--metrics", "--operator"], "leave out --operator"),
        (["new", "--metrics", "--group", "mobile"], "leave out --operator"),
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


def create_in_admin(client, **fields):
    return client.post(f"{PAGE}create/", {"csrfmiddlewaretoken": "of one page"} | fields)


def test_the_admin_asks_before_it_uses_somebody_elses_account(admin_client):
    User.objects.create_user("ops", password="a customer's")

    assert "ops exists and has a password" in create_in_admin(admin_client, user="ops").text
    assert not Token.objects.exists()

    assert (
        who(f"Bearer {create_in_admin(admin_client, user='ops', confirmed='yes').context['secret']}") == "ops"
    )
    assert create_in_admin(admin_client, user="admin", metrics="on").context["secret"]
    assert Token.objects.first().metrics_only


def test_a_double_click_on_create_makes_one_token_and_shows_it(admin_client):
    first, second = (create_in_admin(admin_client, user="ana") for _ in "12")

    secret = second.context["secret"]
    assert (secret, who(f"Bearer {secret}"), Token.objects.count()) == (first.context["secret"], "ana", 1)
    assert "no-store" in second["Cache-Control"]
    assert secret not in str(list(Submission.objects.values())) + str(second.cookies)

    Token.objects.update(created=timezone.now() - timedelta(minutes=1))
    assert create_in_admin(admin_client, user="ana").status_code == 302


def test_sending_the_form_again_never_brings_a_revoked_token_back(admin_client):
    secret = create_in_admin(admin_client, user="ana").context["secret"]
    token("revoke", secret)

    assert create_in_admin(admin_client, user="ana").status_code == 302
    Submission.objects.all().delete()
    assert create_in_admin(admin_client, user="ana").context["secret"] != secret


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
