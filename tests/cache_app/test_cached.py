import asyncio
import dataclasses
import datetime
import http
import inspect
import os
import random
import subprocess
import sys
from collections import OrderedDict, defaultdict
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from asgiref.sync import iscoroutinefunction
from django.contrib.auth.models import Permission, User
from django.db.models import Value
from django.http import HttpRequest, QueryDict
from django.utils import dateformat, timezone, translation
from django.utils.functional import SimpleLazyObject, cached_property
from django.utils.safestring import mark_safe
from hypothesis import given
from hypothesis import strategies as st

from cache_app import Uncacheable, cached, data_cache
from cache_app.data.arguments import call_of

calls = []


@pytest.fixture(autouse=True)
def no_calls():
    calls.clear()


@cached(ttl=60, tags=["prices", "price:{sku}"])
def price(sku, currency="EUR"):
    """The price."""
    calls.append((sku, currency))
    return len(calls)


@dataclasses.dataclass
class Shop:
    city: str

    @cached
    def stock(self, sku):
        calls.append((self.city, sku))
        return len(calls)


class Client:
    def __init__(self, tenant):
        self.tenant = tenant

    @cached
    def plan(self):
        return self.tenant


class KeyedClient(Client):
    def __cache_key__(self):
        return self.tenant


class Stateless:
    @cached
    def answer(self):
        calls.append(())
        return 42


def test_the_same_call_spelled_differently_is_one_entry():
    assert {price("a"), price("a", "EUR"), price(currency="EUR", sku="a")} == {1}
    assert price("a", "USD") == 2
    assert (price.__name__, price.__doc__) == ("price", "The price.")
    assert list(inspect.signature(price).parameters) == ["sku", "currency"]


def test_one_call_one_tag_or_all_calls_can_be_forgotten():
    price("a"), price("b")
    price.invalidate(sku="a")
    assert (price("a"), price("b")) == (3, 2)
    data_cache.invalidate("price:b")
    assert (price("a"), price("b")) == (3, 4)
    price.invalidate_all()
    assert (price("a"), price("b")) == (5, 6)


def test_a_method_is_keyed_on_its_instance():
    assert [Shop("Lyon").stock("a"), Shop("Nice").stock("a"), Shop("Lyon").stock("a")] == [1, 2, 1]
    Shop("Lyon").stock.invalidate("a")
    assert [Shop("Lyon").stock("a"), Shop.stock(Shop("Nice"), "a")] == [3, 2]
    assert [KeyedClient("a").plan(), KeyedClient("b").plan()] == ["a", "b"]


def test_an_instance_without_state_is_keyed_on_its_class():
    assert (Stateless().answer(), Stateless().answer(), len(calls)) == (42, 42, 1)


@pytest.mark.parametrize(
    "argument", [object(), HttpRequest(), iter([]), len, lambda: 1, User(), [Client("a")]]
)
def test_an_argument_without_a_stable_key_is_refused_by_name(argument):
    with pytest.raises(Uncacheable, match="'currency' has no stable key"):
        price("a", argument)
    assert calls == []


def test_an_instance_with_unknown_state_is_refused():
    with pytest.raises(Uncacheable, match="'self'.*__cache_key__"):
        Client("a").plan()


def test_an_ignored_argument_stays_out_of_the_key():
    @cached(ignore=["request"])
    def double(request, number):
        calls.append(number)
        return number * 2

    assert (double(object(), 2), double(object(), 2), calls) == (4, 4, [2])


def test_closures_of_one_factory_do_not_share_results():
    def times(factor):
        return cached(lambda number: number * factor)

    assert (times(2)(5), times(3)(5)) == (10, 15)


def test_an_async_function_stays_async():
    @cached(ttl=60)
    async def fetch(sku):
        calls.append(sku)
        return len(calls)

    async def main():
        first = await asyncio.gather(fetch("a"), fetch("a"))
        await fetch.ainvalidate("a")
        return [*first, await fetch("a")]

    assert iscoroutinefunction(fetch)
    assert asyncio.run(main()) == [1, 1, 2]


@pytest.mark.django_db
def test_a_saved_row_is_keyed_on_its_id_even_when_lazy():
    ann, bob = User.objects.create(username="a"), User.objects.create(username="b")
    assert (
        price.key(ann) == price.key(SimpleLazyObject(lambda: User.objects.get(pk=ann.pk))) != price.key(bob)
    )


def test_lookalike_arguments_have_different_keys():
    day = datetime.date(2026, 1, 2)
    values = [1, 1.0, True, "1", b"1", Decimal(1), [1], (1,), {1}, {1: 1}, None, "None", day, str(day)]
    values += [QueryDict("a=1&a=2"), QueryDict("a=2")]
    assert len({price.key(value) for value in values}) == len(values)


plain = st.recursive(
    st.none() | st.integers() | st.text() | st.binary() | st.uuids() | st.dates(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(plain, plain)
def test_keys_are_equal_exactly_when_arguments_are(one, other):
    assert (call_of({"x": one}) == call_of({"x": other})) == (one == other)


def test_keys_are_the_same_in_every_process():
    code = (
        "from cache_app.data.arguments import call_of\n"
        "print(call_of({'x': [{'b', 'a', 'c'}, {'z': 1, 'y': 2}]}))"
    )
    env = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.run(
        [sys.executable, "-c", code], env=env, capture_output=True, text=True, check=True
    )
    assert printed.stdout.strip() == call_of({"x": [{"c", "b", "a"}, {"y": 2, "z": 1}]})


def test_functions_whose_long_names_start_alike_share_no_results():
    one = cached(name="x" * 300 + "1")(lambda: 1)
    other = cached(name="x" * 300 + "2")(lambda: 2)
    assert (one(), other()) == (1, 2)


MONDAY = datetime.datetime(2026, 1, 5, 23, 30, tzinfo=datetime.UTC)


def weekday():
    calls.append(())
    return dateformat.format(timezone.localtime(MONDAY), "l")


async def aweekday():
    return weekday()


@pytest.mark.parametrize("function", [weekday, aweekday])
def test_languages_and_time_zones_have_their_own_results_and_are_forgotten_together(function):
    day = cached(function)

    def days():
        for language, zone in [("de", "UTC"), ("fr", "UTC"), ("fr", "Asia/Tokyo")]:
            with translation.override(language), timezone.override(zone):
                yield asyncio.run(day()) if function is aweekday else day()

    assert (list(days()), list(days()), len(calls)) == (["Montag", "lundi", "mardi"],) * 2 + (3,)
    day.invalidate()
    assert (list(days()), len(calls)) == (["Montag", "lundi", "mardi"], 6)


@pytest.mark.parametrize("function", [weekday, aweekday])
def test_a_load_on_another_thread_has_its_callers_language_and_time_zone(function):
    day = cached(hard_timeout=20)(function)
    with translation.override("fr"), timezone.override("Asia/Tokyo"):
        assert (asyncio.run(day()) if function is aweekday else day()) == "mardi"


def test_forgetting_a_call_forgets_it_for_equal_arguments_that_have_their_own_results():
    variants = [{"a": 1, "b": 2}, {"b": 2, "a": 1}, OrderedDict(a=1, b=2)]
    assert [price("a", it) for it in variants * 2] == [1, 2, 3] * 2
    price.invalidate("a", variants[0])
    assert [price("a", it) for it in variants] == [4, 5, 6]


@pytest.mark.django_db
def test_a_row_stands_for_its_id_in_a_tag_and_when_a_call_is_forgotten():
    ann = User.objects.create(username="ann")
    name = cached(tags=["user:{user}"])(lambda user: calls.append(user) or user.username)
    renamed = User.objects.get()
    renamed.username = "anna"
    for forget in (lambda: data_cache.invalidate(f"user:{ann.pk}"), lambda: name.invalidate(ann)):
        calls.clear()
        assert [name(it) for it in (SimpleLazyObject(lambda: ann), renamed, ann)] == ["ann", "anna", "ann"]
        assert len(calls) == 2
        forget()
    assert data_cache.get(name.key(renamed)) is None


@pytest.mark.parametrize(
    ("called", "forgotten"),
    [
        (Decimal("10.00"), 10),
        (Decimal("0.10"), Decimal("0.1")),
        (http.HTTPMethod.GET, "GET"),
        (MONDAY, MONDAY.astimezone(ZoneInfo("Asia/Tokyo"))),
    ],
)
def test_a_call_is_forgotten_by_an_equal_argument(called, forgotten):
    assert [price("a", called), price("a", forgotten), price("a", called)] == [1, 2, 1]
    price.invalidate("a", forgotten)
    assert price("a", called) == 3


@pytest.mark.django_db
def test_rows_whose_related_rows_differ_have_their_own_results():
    label = cached(lambda row: calls.append(row) or row.content_type.model)
    rows = [Permission.objects.select_related("content_type").get(codename="add_user") for _ in range(3)]
    rows[1].content_type.model = "changed"
    assert ([label(row) for row in rows], len(calls)) == (["user", "changed", "user"], 2)


@pytest.mark.django_db
def test_a_rows_cached_property_may_hold_an_annotation(monkeypatch):
    monkeypatch.setattr(Permission, "score", cached_property(lambda row: 0), raising=False)
    score = cached(lambda row: row.score)
    assert [score(Permission.objects.annotate(score=Value(it)).first()) for it in (1, 2)] == [1, 2]


def test_arguments_that_refer_to_each_other_have_a_key():
    def linked(city):
        shops = [Shop(name) for name in ("a", "b", "c", "d", "e", "f", "g", city)]
        for shop in shops:
            shop.others = shops
        return price.key(shops[0])

    assert linked("Lyon") == linked("Lyon") != linked("Nice")


def test_a_call_is_not_cached_if_an_attribute_of_an_argument_cannot_be_compared(caplog):
    shop = Shop("Lyon")
    shop.discount = lambda cents: cents
    assert [shop.stock("a"), shop.stock("a")] == [1, 2]
    assert caplog.text.count("attribute discount does not pickle") == 1


def shop_with(extra):
    shop = Shop("Lyon")
    shop.extra = extra
    return shop


def local_class():
    return type("Local", (), {"__qualname__": "local_class.<locals>.Local"})


LOOKALIKES = [
    *(0, 0.0, -0.0, False, None, "0", mark_safe("0"), b"0", bytearray(b"0"), Decimal(0), Decimal("0.0")),
    *(
        "\U0001f600",
        "\ud83d\ude00",
        MONDAY,
        MONDAY.replace(fold=1),
        MONDAY.replace(tzinfo=None),
        MONDAY.date(),
    ),
    *(set(), frozenset(), defaultdict(list), defaultdict(int), QueryDict(), local_class(), local_class()),
]
CONTAINERS = [
    lambda one, other: [one, other],
    lambda one, other: (one, other),
    lambda one, other: {"a": one, "b": other},
    lambda one, other: {"b": other, "a": one},
    lambda one, other: OrderedDict(a=one, b=other),
    lambda one, other: Shop([one, other]),
    lambda one, other: shop_with([one, other]),
]


def test_two_calls_share_a_key_exactly_when_they_were_built_the_same_way():
    chance = random.Random(25)

    def recipe(depth):
        if depth == 0 or chance.random() < 0.3:
            return chance.randrange(len(LOOKALIKES))
        return chance.randrange(len(CONTAINERS)), recipe(depth - 1), recipe(depth - 1)

    def build(made):
        return LOOKALIKES[made] if isinstance(made, int) else CONTAINERS[made[0]](*map(build, made[1:]))

    seen = set()
    for _ in range(1500):
        language, zone = chance.choice(["en", "fr"]), chance.choice(["UTC", "Asia/Tokyo"])
        made = recipe(chance.choice([1, 1, 2]))
        with translation.override(language), timezone.override(zone):
            seen.add(((made, language, zone), price.key(build(made))))
    assert len(seen) == len({call for call, _ in seen}) == len({key for _, key in seen})


class LazyWeekday:
    """Like a QuerySet that truncates dates, it reads the time zone when it is pickled."""

    def __reduce__(self):
        return str, (weekday(),)


@pytest.mark.parametrize(
    "store",
    [
        lambda: data_cache.aget_or_set("k", LazyWeekday),
        lambda: data_cache.aget_or_set_many(["k"], lambda keys: {"k": LazyWeekday()}),
        lambda: data_cache.aset("k", LazyWeekday()),
    ],
)
def test_an_async_call_pickles_a_lazy_value_in_its_language_and_time_zone(store):
    with translation.override("fr"), timezone.override("Asia/Tokyo"):
        asyncio.run(store())
    assert data_cache.get("k") == "mardi"
