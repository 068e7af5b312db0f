"""Resources that all the children of one supervisor share."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from typing import Any, Protocol, TypeVar, cast, runtime_checkable

import trio
from trio.lowlevel import enable_ki_protection

from .public import public_in
from .scopes import open_transparent_nursery, protected_context

_ResourceT = TypeVar("_ResourceT", bound=trio.abc.AsyncResource)


@runtime_checkable
class _HasProcesses(Protocol):
    """A resource that has processes, and can kill them at once."""

    def kill(self) -> None: ...


@public_in("nursery_agents.runners")
class Services:
    """The resources that a supervisor's children share, such as a connection or a process pool.

    One runner may serve several supervisors, so keep here whatever must outlive a child and end
    with its supervisor. The supervisor makes this object; a runner only uses it:

        pool = services.get(lambda: Pool(services.nursery), key=self)

    After the last child has ended, the supervisor calls `aclose()` on each resource, newest
    first. That call is shielded from cancellation, so `aclose()` must bound its own time. A
    resource may also have a synchronous `kill()` method, which is called when the supervisor is
    told to kill its children, and should end the resource's processes without a grace.

    Attributes:
        nursery: Where a resource starts its background tasks. The nursery can be cancelled while
            children are still stopping, so such a task must shield itself, and must end when
            `aclose()` is called. An exception in the task ends the supervisor's block.
    """

    def __init__(self, nursery: trio.Nursery, may_close: trio.Event) -> None:
        self.nursery = nursery
        self._may_close = may_close
        self._resources: dict[object, Any] = {}

    def get(self, make: Callable[[], _ResourceT], key: object = None) -> _ResourceT:
        """Return the resource for `key`, and call `make` to create the resource on first use.

        Args:
            make: Returns a `trio.abc.AsyncResource`, without blocking.
            key: Any hashable value. The default is `make` itself, which suits a class. Give a key
                with a lambda or a partial, since each of those is a new object.
        """
        if key is None:
            key = make
        if key not in self._resources:
            self._resources[key] = make()
            if len(self._resources) == 1:
                self.nursery.start_soon(self._close_at_the_end)
        return cast("_ResourceT", self._resources[key])

    def kill(self) -> None:
        """Call `kill()` on each resource that has that method. This is the supervisor's to call."""
        for resource in self._resources.values():
            if isinstance(resource, _HasProcesses):
                resource.kill()

    # This runs in a task of its own, because Ctrl-C goes through the main task's shields.
    @enable_ki_protection
    async def _close_at_the_end(self) -> None:
        with trio.CancelScope(shield=True):
            await self._may_close.wait()
            async with AsyncExitStack() as stack:
                for resource in self._resources.values():
                    stack.push_async_callback(resource.aclose)


@protected_context
async def open_services() -> AsyncIterator[Services]:
    """Open an empty `Services`, whose resources are closed when the block ends."""
    may_close = trio.Event()
    async with open_transparent_nursery() as nursery:
        try:
            yield Services(nursery, may_close)
        finally:
            may_close.set()
