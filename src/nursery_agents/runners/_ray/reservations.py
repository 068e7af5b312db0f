"""The relay's reservations of room on the nodes.

The room is held by Ray's placement groups, which need no process, unlike its tasks and actors.
"""

import math
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Final

import ray
import trio
from ray.util import placement_group, placement_group_table, remove_placement_group

from .messages import Granted, Node, Size, TooBig

# Ray tries each pending group again every second, so a long queue would keep it busy.
_MOST_PENDING: Final = 100
# Ray takes a second to notice that a group has been removed. So released room goes to the next
# reservation of its size, but only while the group is young, or other programs would get no turn.
_REUSED_SECONDS: Final = 60.0
_SPARE_SECONDS: Final = 1.0  # How long an empty group is kept for another reservation.
# What a group costs Ray grows steeply with the number of groups on its node. So small reservations
# share a group, up to this number and this size.
_MOST_PER_GROUP: Final = 100
_LARGEST_SHARED_GROUP: Final = {"CPU": 0.25, "memory": 250e6}

_nodes: Callable[[], list[dict[str, Any]]] = ray.nodes


async def outcome(reference: Any) -> Any:
    """Wait for the value of one of Ray's references, as `ray.get` does, without blocking trio."""
    future = reference.future()
    done = trio.Event()
    token = trio.lowlevel.current_trio_token()
    future.add_done_callback(lambda _: token.run_sync_soon(done.set))
    await done.wait()
    return future.result()


class _Group:
    """A placement group that Ray has placed on a node, with room for one or more reservations."""

    def __init__(self, node: Node, capacity: int) -> None:
        self.node = node
        self._capacity = capacity
        self._taken = 0
        self._reusable_until = trio.current_time() + _REUSED_SECONDS
        self._life = trio.move_on_at(trio.current_time() + _SPARE_SECONDS)

    @property
    def has_room(self) -> bool:
        return self._taken < self._capacity and self._is_reusable

    def take(self) -> None:
        self._taken += 1
        self._life.deadline = math.inf

    def give_back(self, *, is_reusable: bool) -> None:
        self._taken -= 1
        if not is_reusable:
            self._reusable_until = -math.inf
        if self._taken == 0:
            spare_seconds = _SPARE_SECONDS if self._is_reusable else 0
            self._life.deadline = trio.current_time() + spare_seconds

    async def wait_until_unneeded(self) -> None:
        with self._life:
            await trio.sleep_forever()

    @property
    def _is_reusable(self) -> bool:
        return trio.current_time() < self._reusable_until and not self._life.cancel_called


class _Queue:
    """The reservations of one size, and the placement groups that serve them."""

    def __init__(
        self, size: Size, nursery: trio.Nursery, calls: "_RayCalls", tell: Callable[[object], None]
    ) -> None:
        needs = {"CPU": size.cpus, **({"memory": size.memory} if size.memory else {})}
        fit = min(int(_LARGEST_SHARED_GROUP[name] / amount) for name, amount in needs.items())
        self._per_group = max(1, min(fit, _MOST_PER_GROUP))
        self._bundle = {name: amount * self._per_group for name, amount in needs.items()}
        self._nursery = nursery
        self._ray = calls
        self._tell = tell
        self._waiting: OrderedDict[int, None] = OrderedDict()
        self._group_of: dict[int, _Group] = {}
        # There is a scope for each group that is not placed yet.
        self._pending: dict[trio.CancelScope, None] = {}
        self._may_have_room: OrderedDict[_Group, None] = OrderedDict()
        self._is_too_big: bool | None = None  # None until the nodes have been looked at.

    def reserve(self, number: int) -> None:
        self._waiting[number] = None
        if self._is_too_big:
            self._tell(TooBig(number))
        self._serve()

    def release(self, number: int, *, is_reusable: bool) -> None:
        self._waiting.pop(number, None)
        group = self._group_of.pop(number, None)
        if group is not None:
            group.give_back(is_reusable=is_reusable)
            self._may_have_room[group] = None
        self._serve()

    def _serve(self) -> None:
        """Hand out the room that there is, and ask Ray for what is lacking."""
        while self._waiting and self._may_have_room:
            group = next(iter(self._may_have_room))
            if group.has_room:
                number, _ = self._waiting.popitem(last=False)
                self._group_of[number] = group
                group.take()
                self._tell(Granted(number, group.node))
            if not group.has_room:
                del self._may_have_room[group]
        wanted = min(math.ceil(len(self._waiting) / self._per_group), _MOST_PENDING)
        while len(self._pending) > wanted:
            newest, _ = self._pending.popitem()
            newest.cancel()
        while len(self._pending) < wanted:
            scope = trio.CancelScope()
            self._pending[scope] = None
            self._nursery.start_soon(self._keep_group, scope)

    async def _keep_group(self, while_pending: trio.CancelScope) -> None:
        """Ask Ray for a placement group, offer its room, and remove the group once unneeded."""
        placement = None
        node = None
        with while_pending:
            placement = await self._ray.ask(placement_group, [self._bundle])
            if self._is_too_big is None:
                await self._compare_with_nodes()
            await outcome(placement.ready())
            node = await self._ray.ask(self._ray.locate, placement)
        self._pending.pop(while_pending, None)
        if node is not None:
            self._is_too_big = False
            group = _Group(node, self._per_group)
            self._may_have_room[group] = None
            self._serve()
            await group.wait_until_unneeded()
            self._may_have_room.pop(group, None)
        self._serve()
        if placement is not None:
            await self._ray.ask(remove_placement_group, placement)

    async def _compare_with_nodes(self) -> None:
        """Find out whether any node is big enough, and if none is, tell those who wait."""
        nodes = [node["Resources"] for node in await self._ray.ask(_nodes) if node["Alive"]]
        if self._is_too_big is None:
            self._is_too_big = not any(map(self._fits_in, nodes))
            if self._is_too_big:
                for number in self._waiting:
                    self._tell(TooBig(number))

    def _fits_in(self, resources: dict[str, float]) -> bool:
        return all(resources.get(name, 0) >= amount for name, amount in self._bundle.items())


class _RayCalls:
    """Makes Ray's blocking calls in a few threads, and remembers the names of the nodes."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._threads = trio.CapacityLimiter(4)

    async def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return await trio.to_thread.run_sync(function, *arguments, limiter=self._threads)

    def locate(self, placement: Any) -> Node | None:
        """Return a placement group's node, or None if that node has died since. This blocks."""
        node_id = placement_group_table(placement)["bundles_to_node_id"].get(0)
        if node_id not in self._names:
            self._names = {node["NodeID"]: node["NodeName"] for node in _nodes()}
        return Node(node_id, self._names[node_id]) if node_id in self._names else None


class Reservations:
    """All reservations of one relay, with a queue for each size.

    Args:
        tell: Sends the supervisor a `Granted` or a `TooBig`.
    """

    def __init__(self, nursery: trio.Nursery, tell: Callable[[object], None]) -> None:
        self._nursery = nursery
        self._tell = tell
        self._ray = _RayCalls()
        self._queues: dict[Size, _Queue] = {}
        self._queue_of: dict[int, _Queue] = {}

    def reserve(self, number: int, size: Size) -> None:
        if size not in self._queues:
            self._queues[size] = _Queue(size, self._nursery, self._ray, self._tell)
        self._queue_of[number] = self._queues[size]
        self._queue_of[number].reserve(number)

    def release(self, number: int, *, is_reusable: bool) -> None:
        self._queue_of.pop(number).release(number, is_reusable=is_reusable)
