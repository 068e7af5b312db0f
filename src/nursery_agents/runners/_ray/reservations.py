"""In the relay: seats in placement groups, which unlike tasks and actors need no process."""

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
# Ray takes a second to notice that a group has been removed. So a released seat goes to the
# next of its size, but only while its group is young, or other programs would never get a turn.
_REUSED_SECONDS: Final = 60.0
_SPARE_SECONDS: Final = 1.0
# What a group costs Ray grows steeply with the number on its node. So small seats share one.
_MOST_SEATS: Final = 100
_SHARED: Final = {"CPU": 0.25, "memory": 250e6}

_nodes: Callable[[], list[dict[str, Any]]] = ray.nodes


async def outcome(reference: Any) -> Any:
    """`ray.get`, for trio."""
    future, done, token = reference.future(), trio.Event(), trio.lowlevel.current_trio_token()
    future.add_done_callback(lambda _: token.run_sync_soon(done.set))
    await done.wait()
    return future.result()


class _Group:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.taken = 0
        self.old_at = trio.current_time() + _REUSED_SECONDS
        self.life = trio.move_on_at(trio.current_time() + _SPARE_SECONDS)

    @property
    def takes_more(self) -> bool:
        return trio.current_time() < self.old_at and not self.life.cancel_called


class _Line:
    """The seats of one size that wait, and the groups that they may get."""

    def __init__(self, size: Size) -> None:
        needs = {"CPU": size.cpus, **({"memory": size.memory} if size.memory else {})}
        fit = min(int(_SHARED[name] / amount) for name, amount in needs.items())
        self.seats_each = max(1, min(fit, _MOST_SEATS))
        self.bundle = {name: amount * self.seats_each for name, amount in needs.items()}
        self.waiting: OrderedDict[int, None] = OrderedDict()
        self.pending: dict[trio.CancelScope, None] = {}
        self.with_room: OrderedDict[_Group, None] = OrderedDict()
        self.is_too_big: bool | None = None


class Reservations:
    def __init__(self, nursery: trio.Nursery, tell: Callable[[object], None]) -> None:
        self._nursery = nursery
        self._tell = tell
        self._lines: dict[Size, _Line] = {}
        self._line_of: dict[int, _Line] = {}
        self._group_of: dict[int, _Group] = {}
        self._names: dict[str, str] = {}
        self._threads = trio.CapacityLimiter(4)

    def reserve(self, seat: int, size: Size) -> None:
        line = self._line_of[seat] = self._lines.setdefault(size, _Line(size))
        line.waiting[seat] = None
        if line.is_too_big:
            self._tell(TooBig(seat))
        self._serve(line)

    def release(self, seat: int, *, is_sound: bool) -> None:
        line = self._line_of.pop(seat)
        line.waiting.pop(seat, None)
        if (group := self._group_of.pop(seat, None)) is not None:
            group.taken -= 1
            line.with_room[group] = None
            if not is_sound:
                group.old_at = -math.inf
            if not group.taken:
                group.life.deadline = trio.current_time() + _SPARE_SECONDS * group.takes_more
        self._serve(line)

    def _serve(self, line: _Line) -> None:
        """Hand out the room that there is, and ask Ray for what is lacking."""
        while line.waiting and line.with_room:
            if (group := next(iter(line.with_room))).takes_more:
                seat, _ = line.waiting.popitem(last=False)
                self._group_of[seat] = group
                group.taken, group.life.deadline = group.taken + 1, math.inf
                self._tell(Granted(seat, group.node))
            if group.taken == line.seats_each or not group.takes_more:
                del line.with_room[group]
        wanted = min(math.ceil(len(line.waiting) / line.seats_each), _MOST_PENDING)
        while len(line.pending) > wanted:
            line.pending.popitem()[0].cancel()
        while len(line.pending) < wanted:
            line.pending[scope := trio.CancelScope()] = None
            self._nursery.start_soon(self._keep_group, line, scope)

    async def _keep_group(self, line: _Line, while_pending: trio.CancelScope) -> None:
        placement = node = None
        with while_pending:
            placement = await self._ask(placement_group, [line.bundle])
            if line.is_too_big is None:
                await self._measure(line)
            await outcome(placement.ready())
            node = await self._ask(self._locate, placement)
        line.pending.pop(while_pending, None)
        if node is not None:
            line.is_too_big = False
            line.with_room[group := _Group(node)] = None
            self._serve(line)
            with group.life:
                await trio.sleep_forever()
            line.with_room.pop(group, None)
        self._serve(line)
        if placement is not None:
            await self._ask(remove_placement_group, placement)

    async def _measure(self, line: _Line) -> None:
        nodes = [node["Resources"] for node in await self._ask(_nodes) if node["Alive"]]
        if line.is_too_big is None:
            needs = line.bundle.items()
            line.is_too_big = not any(all(has.get(n, 0) >= x for n, x in needs) for has in nodes)
            for seat in line.waiting if line.is_too_big else ():
                self._tell(TooBig(seat))

    def _locate(self, placement: Any) -> Node | None:
        """None if its node has died since."""
        node_id = placement_group_table(placement)["bundles_to_node_id"].get(0)
        if node_id not in self._names:
            self._names = {node["NodeID"]: node["NodeName"] for node in _nodes()}
        return Node(node_id, self._names[node_id]) if node_id in self._names else None

    async def _ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return await trio.to_thread.run_sync(function, *arguments, limiter=self._threads)
