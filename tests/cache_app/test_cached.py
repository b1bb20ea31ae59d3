import asyncio
import dataclasses
import datetime
import inspect
import os
import subprocess
import sys
from decimal import Decimal

import pytest
from asgiref.sync import iscoroutinefunction
from django.contrib.auth.models import User
from django.http import HttpRequest, QueryDict
from django.utils.functional import SimpleLazyObject
from hypothesis import given
from hypothesis import strategies as st

from cache_app import Uncacheable, cached, data_cache
from cache_app.data.arguments import serialize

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
    assert (serialize({"x": one}) == serialize({"x": other})) == (one == other)


def test_keys_are_the_same_in_every_process():
    code = (
        "from cache_app.data.arguments import serialize\n"
        "print(serialize({'x': [{'b', 'a', 'c'}, {'z': 1, 'y': 2}]}))"
    )
    env = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.run(
        [sys.executable, "-c", code], env=env, capture_output=True, text=True, check=True
    )
    assert printed.stdout.strip() == serialize({"x": [{"c", "b", "a"}, {"y": 2, "z": 1}]})


def test_functions_whose_long_names_start_alike_share_no_results():
    one = cached(name="x" * 300 + "1")(lambda: 1)
    other = cached(name="x" * 300 + "2")(lambda: 2)
    assert (one(), other()) == (1, 2)
