"""The order in which `Slots` admits its tickets."""

from nursery_agents._util.slots import Slots


async def test_a_ticket_is_admitted_only_after_the_previous_ticket_has_woken():
    slots = Slots(2)
    with slots.join() as first, slots.join() as second:
        assert (first.is_admitted, second.is_admitted) == (True, False)
        await first.wait()
        assert second.is_admitted
    assert slots.is_unused


async def test_a_small_ticket_waits_behind_a_large_ticket_until_that_leaves():
    slots = Slots(2)
    with slots.join() as holder:
        await holder.wait()
        with slots.join(2):
            small = slots.join()
            assert (small.is_admitted, slots.has_room_for(1)) == (False, False)
        assert small.is_admitted


async def test_the_line_waits_until_overdrawn_slots_are_freed():
    slots = Slots(1)
    with slots.join() as holder:
        await holder.wait()
        waiting = slots.join()
        overdrawn = slots.overdraw(1)
    with overdrawn:
        assert (overdrawn.is_admitted, waiting.is_admitted) == (True, False)
    assert waiting.is_admitted
