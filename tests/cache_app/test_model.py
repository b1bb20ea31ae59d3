"""The data cache against a dictionary, through any sequence of calls, transactions and losses."""

from contextlib import ExitStack

import pytest
from django.db import transaction
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from cache_app import data_cache
from cache_app.data.levels import levels

KEYS = ["a", "b"]
keys, tags = st.sampled_from(KEYS), st.sampled_from(["s", "t"])
tag_sets = st.frozensets(tags)


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        data_cache.clear()
        self.count = 0
        self.entries = {}  # Key to value and tags.
        self.unsure = set()  # Keys that the cache may have dropped. It may never have another value.
        self.blocks = []

    def teardown(self):
        while self.blocks:
            self.end_block(commit=False)

    def new_value(self):
        self.count += 1
        return [self.count]

    def remember(self, key, value, tags):
        self.entries[key] = list(value), tags
        # A change that comes earlier in the same transaction can keep a loaded value out at commit.
        (self.unsure.add if self.blocks else self.unsure.discard)(key)
        value.append("changed by the caller")

    @rule(key=keys, tags=tag_sets)
    def set(self, key, tags):
        data_cache.set(key, value := self.new_value(), tags=tags)
        self.remember(key, value, tags)

    @rule(key=keys, tags=tag_sets, bulk=st.booleans())
    def get_or_set(self, key, tags, bulk):
        new = self.new_value()
        if bulk:
            value = data_cache.get_or_set_many([key], lambda _: {key: new}, tags=tags)[key]
        else:
            value = data_cache.get_or_set(key, lambda: new, tags=tags)
        if value is new:
            assert key not in self.entries or key in self.unsure
            self.remember(key, value, tags)
        else:
            assert value == self.entries[key][0]

    @rule(key=keys, tag=tags, by_tag=st.booleans())
    def load_that_a_change_overtakes(self, key, tag, by_tag):
        def load():
            self.invalidate(tag) if by_tag else self.remove(key, "delete")
            return self.new_value()

        if not self.blocks:
            self.remove(key, "delete")
            data_cache.get_or_set(key, load, tags=[tag])

    @rule(key=keys, how=st.sampled_from(["delete", "expire"]))
    def remove(self, key, how):
        getattr(data_cache, how)(key)
        self.entries.pop(key, None)

    @rule(tag=tags)
    def invalidate(self, tag):
        data_cache.invalidate(tag)
        self.entries = {key: entry for key, entry in self.entries.items() if tag not in entry[1]}

    @rule(key=keys)
    def lose_memory(self, key):
        levels().memory.forget(key)

    @rule(name=st.sampled_from(["e:a", "t:s", "t:", "log"]))
    def evict(self, name):
        levels().backplane.redis.client.delete(f"seawall:cache:1:{name}")
        for unsure in (self.unsure, *(block[2] for block in self.blocks)):
            unsure.update(KEYS)

    @rule()
    def begin_block(self):
        stack = ExitStack()
        stack.enter_context(transaction.atomic())
        self.blocks.append((stack, dict(self.entries), set(self.unsure)))

    @precondition(lambda self: self.blocks)
    @rule(commit=st.booleans())
    def end_block(self, commit):
        stack, *before = self.blocks.pop()
        if not commit:
            transaction.set_rollback(True)
            self.entries, self.unsure = before
        stack.close()

    @rule(key=keys)
    def get(self, key):
        expected = self.entries.get(key, [None])[0]
        assert data_cache.get(key) in ([expected, None] if key in self.unsure else [expected])


@pytest.mark.django_db(transaction=True)
def test_the_cache_holds_what_a_dictionary_would_or_nothing(redis, settings):
    settings.SEAWALL = {"redis": {"timeout": 5}}
    run_state_machine_as_test(Machine, settings=hypothesis_settings(max_examples=40, stateful_step_count=40))
