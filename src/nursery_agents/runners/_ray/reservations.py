"""In the relay: a placement group for each seat. Unlike a task or an actor, it needs no process."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any, Final

import ray
import trio
from ray.util import placement_group, placement_group_table, remove_placement_group

from .messages import Granted, Node, Size, TooBig

# Ray tries each pending group again every second, so a long queue would keep it busy.
_MOST_PENDING: Final = 100
# Ray takes a second to notice that a group has been removed. So one that is released goes to the
# next seat of its size, but only while it is young, or other programs would never get a turn.
_REUSED_SECONDS: Final = 60.0
_SPARE_SECONDS: Final = 1.0

_nodes: Callable[[], list[dict[str, Any]]] = ray.nodes


async def outcome(reference: Any) -> Any:
    """`ray.get`, for trio."""
    future, done, token = reference.future(), trio.Event(), trio.lowlevel.current_trio_token()
    future.add_done_callback(lambda _: token.run_sync_soon(done.set))
    await done.wait()
    return future.result()


class _Line:
    """The seats of one size that wait, and the groups that they may get."""

    def __init__(self, size: Size) -> None:
        self.bundle = {"CPU": size.cpus, **({"memory": size.memory} if size.memory else {})}
        self.waiting: OrderedDict[int, None] = OrderedDict()
        self.pending: dict[trio.CancelScope, None] = {}
        self.spare = trio.lowlevel.ParkingLot()
        self.is_too_big: bool | None = None


class Reservations:
    def __init__(self, nursery: trio.Nursery, tell: Callable[[object], None]) -> None:
        self._nursery = nursery
        self._tell = tell
        self._lines: dict[Size, _Line] = {}
        self._line_of: dict[int, _Line] = {}
        self._held: dict[int, trio.Event] = {}
        self._unsound: set[int] = set()
        self._names: dict[str, str] = {}
        self._threads = trio.CapacityLimiter(4)

    def reserve(self, seat: int, size: Size) -> None:
        line = self._line_of[seat] = self._lines.setdefault(size, _Line(size))
        line.waiting[seat] = None
        if line.is_too_big:
            self._tell(TooBig(seat))
        if not line.spare.unpark():
            self._order_groups(line)

    def release(self, seat: int, *, is_sound: bool) -> None:
        line = self._line_of.pop(seat)
        if seat in line.waiting:
            del line.waiting[seat]
            self._order_groups(line)
        else:
            if not is_sound:
                self._unsound.add(seat)
            self._held.pop(seat).set()

    def _order_groups(self, line: _Line) -> None:
        wanted = min(len(line.waiting), _MOST_PENDING)
        while len(line.pending) > wanted:
            line.pending.popitem()[0].cancel()
        while len(line.pending) < wanted:
            line.pending[scope := trio.CancelScope()] = None
            self._nursery.start_soon(self._keep_group, line, scope)

    async def _keep_group(self, line: _Line, while_pending: trio.CancelScope) -> None:
        group = node = None
        with while_pending:
            group = await self._ask(placement_group, [line.bundle])
            if line.is_too_big is None:
                await self._measure(line)
            await outcome(group.ready())
            node = await self._ask(self._locate, group)
        line.pending.pop(while_pending, None)
        if node is not None:
            line.is_too_big = False
            await self._lend(line, node)
        self._order_groups(line)
        if group is not None:
            await self._ask(remove_placement_group, group)

    async def _lend(self, line: _Line, node: Node) -> None:
        old_at = trio.current_time() + _REUSED_SECONDS
        while trio.current_time() < old_at:
            with trio.move_on_after(_SPARE_SECONDS):
                while not line.waiting:
                    await line.spare.park()
            if not line.waiting:
                return
            seat, _ = line.waiting.popitem(last=False)
            released = self._held[seat] = trio.Event()
            self._tell(Granted(seat, node))
            self._order_groups(line)
            await released.wait()
            if seat in self._unsound:
                self._unsound.remove(seat)
                return

    async def _measure(self, line: _Line) -> None:
        nodes = [node["Resources"] for node in await self._ask(_nodes) if node["Alive"]]
        if line.is_too_big is None:
            needs = line.bundle.items()
            line.is_too_big = not any(all(has.get(n, 0) >= x for n, x in needs) for has in nodes)
            for seat in line.waiting if line.is_too_big else ():
                self._tell(TooBig(seat))

    def _locate(self, group: Any) -> Node | None:
        """None if its node has died since."""
        node_id = placement_group_table(group)["bundles_to_node_id"].get(0)
        if node_id not in self._names:
            self._names = {node["NodeID"]: node["NodeName"] for node in _nodes()}
        return Node(node_id, self._names[node_id]) if node_id in self._names else None

    async def _ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return await trio.to_thread.run_sync(partial(function, *arguments), limiter=self._threads)
