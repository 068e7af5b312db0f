"""The queue's logic alone. A commit is the tuple of the rows in it, and no git runs."""

import math
from types import SimpleNamespace

import trio
from hypothesis import given
from hypothesis import strategies as st

from nursery_agents._merge.combining import Combination, Conflict
from nursery_agents._merge.queue import MergeQueue


class World:
    """Stands in for git and for the check. Each fault is a set of rows that fail together."""

    def __init__(self, faults=(), conflicts=()):
        self.faults = faults
        self.conflicts = conflicts
        self.tip = None
        self.passed = set()
        self.checks = 0
        self.combinations = 0

    async def combine(self, entry, head):
        self.combinations += 1
        clashes = any({entry.place, other} in self.conflicts for other in head)
        return Combination("", [Conflict("CONFLICT", [], "")] if clashes else [], [])

    async def commit(self, entry, tree, head):
        return (*head, entry.place)

    async def publish(self, commit):
        pass

    async def say(self, line):
        pass

    async def name_rows_that_changed(self, *arguments):
        return ()

    async def run(self, commit):
        self.checks += 1
        if self.fails(commit):
            return "failed"
        self.passed.add(commit)
        return None

    def fails(self, commit):
        return any(fault <= set(commit) for fault in self.faults)

    async def move_to(self, commit):
        assert commit in self.passed
        self.tip = commit

    def merge(self, count):
        async def main():
            await queue.check_base()
            await queue.add(
                SimpleNamespace(
                    place=n, label=str(n), marked=(), result=SimpleNamespace(changes=None), base=""
                )
                for n in range(count)
            )

        queue = MergeQueue(self, self, self, (), self.say)
        trio.run(main)
        return queue


def test_two_hundred_good_rows_take_two_checks():
    world = World()
    world.merge(200)
    assert (world.tip, world.checks) == (tuple(range(200)), 2)


def test_a_row_is_not_blamed_for_a_conflict_with_a_row_that_is_left_out():
    world = World(faults=[{1}], conflicts=[{1, 2}])
    assert list(world.merge(4).rejected) == [1]
    assert world.tip == (0, 2, 3)


def test_the_later_of_two_rows_that_fail_together_is_left_out_and_names_the_earlier():
    ((_, why),) = World(faults=[{17, 150}]).merge(200).rejected.values()
    assert (why.reason, why.others) == ("check_failed", ("17",))


def test_rows_are_stacked_a_few_times_each_even_if_many_are_bad():
    world = World(faults=[{n} for n in range(0, 1000, 5)])
    assert len(world.merge(1000).included) == 800
    assert world.combinations < 6 * 1000


ROWS = 64
groups = st.sets(st.integers(0, ROWS - 1), min_size=1, max_size=2)


@given(st.lists(groups, max_size=12), st.lists(groups.filter(lambda g: len(g) == 2), max_size=6))
def test_the_outcome_is_that_of_merging_and_checking_one_row_at_a_time(faults, conflicts):
    world = World(faults, conflicts)
    expected = ()
    for n in range(ROWS):
        if not world.fails((*expected, n)) and not any({n, m} in conflicts for m in expected):
            expected += (n,)
    queue = world.merge(ROWS)
    assert world.tip == expected
    assert sorted([*queue.included, *queue.rejected]) == list(range(ROWS))
    assert sorted(queue.included) == list(expected)
    bad = [each for _, each in queue.rejected.values() if each.reason == "check_failed"]
    assert world.checks <= 2 + len(bad) * 3 * (math.log2(ROWS) + 1)
