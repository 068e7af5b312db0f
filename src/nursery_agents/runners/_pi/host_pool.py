"""Spreading children over shared hosts, and starting a host when the others are full."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

import trio

from ..._util.environ import current_environment
from ..._util.services import Services
from ..._util.shared_calls import SharedCalls
from ..._util.slots import Slots
from ...pi.host.opening import Opening
from ...process.environment import WITHHELD_VARIABLES, environment
from ...process.inherited_state import current_inherited_state
from ...process.keeper_servers import KeeperServers
from ...process.limits import highest_descriptor_limit
from .._capacity import cores
from .shared_host import HostOptions, SharedHost

# With fewer children than this, a host has too little to do for another core to be worth a second
# host, which takes 100 MB and seconds of CPU until Node has compiled Pi's code.
_CHILDREN_PER_CORE: Final = 128
# Opening a session takes milliseconds, during which the host serves none of its other children.
_STARTS_PER_CORE: Final = 16
_HOSTS_OWN_DESCRIPTORS: Final = 64
_DESCRIPTORS_PER_CHILD: Final = 2  # The child's connection to the model, and a file.


class HostPool(trio.abc.AsyncResource):
    """The shared hosts that one `SdkRunner` has for one supervisor.

    Attributes:
        starts: Limits how many children may be opening their sessions at once.
        openings: Lets like children that start together share one reading of Pi's files.
    """

    def __init__(self, options: HostOptions, services: Services) -> None:
        self.keeper_servers = services.get(KeeperServers)
        self._cores = cores()
        self.starts = Slots(_STARTS_PER_CORE * self._cores)
        self.openings = SharedCalls[Opening]()
        self._options = options
        self._nursery = services.nursery
        self._hosts: list[SharedHost] = []
        self._inherited_state: object = None
        self._expected_children = 0
        self._waiting_for_boots = Slots(1)
        self._boot_error: str | None = None
        self._has_told_of_boot_error = False

    def choose(self) -> SharedHost:
        """Return a host with room for a child. Add the child before the next checkpoint."""
        serving = self._serving_hosts()
        booted = [host for host in serving if host.boot_ended.is_set()]
        return self._host_with_room(booted) or self._host_with_room(serving) or self._start_host()

    @contextmanager
    def expect_child(self) -> Iterator[None]:
        """Have `boot_hosts` provide for one more child, until the block ends."""
        self._expected_children += 1
        try:
            yield
        finally:
            self._expected_children -= 1

    async def boot_hosts(self) -> str | None:
        """Start the hosts that the expected children need, and wait for the ends of their boots.

        Return why a host does not come up with this Pi, or None. Once a host has failed in that
        way, this method starts no more hosts. Callers return in the order of their calls.
        """
        hosts = self._serving_hosts()
        if self._boot_error is None:
            hosts += [self._start_host() for _ in range(self._hosts_needed() - len(hosts))]
        with self._waiting_for_boots.join() as turn:
            await turn.wait()
            for host in hosts:
                if not host.boot_ended.is_set():
                    await host.boot_ended.wait()
                self._boot_error = self._boot_error or host.boot_error
        return self._boot_error

    def claim_telling_of_boot_error(self) -> bool:
        """Return True to the first caller, who is to tell the user that hosts do not come up."""
        is_first = not self._has_told_of_boot_error
        self._has_told_of_boot_error = True
        return is_first

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            for host in self._hosts:
                host.retire()
            for host in self._hosts:
                await host.gone.wait()

    def _serving_hosts(self) -> list[SharedHost]:
        """Forget the hosts that are gone, and return the hosts that take children."""
        self._retire_outdated_hosts()
        for host in self._hosts:
            self._boot_error = self._boot_error or host.boot_error
        self._hosts = [host for host in self._hosts if not host.gone.is_set()]
        return [host for host in self._hosts if host.takes_children]

    def _most_children_per_host(self) -> int:
        fit = (highest_descriptor_limit() - _HOSTS_OWN_DESCRIPTORS) // _DESCRIPTORS_PER_CHILD
        return min(self._options.max_children, max(fit, 1))

    def _hosts_needed(self) -> int:
        """Return how many hosts `choose` would start for the expected children."""
        count = self._expected_children
        for_speed = min(math.ceil(count / _CHILDREN_PER_CORE), self._cores)
        return max(for_speed, math.ceil(count / self._most_children_per_host()))

    def _host_with_room(self, serving: list[SharedHost]) -> SharedHost | None:
        most_children = self._most_children_per_host()
        if len(serving) < self._cores:
            most_children = min(most_children, _CHILDREN_PER_CORE)
        # The first hosts, one for each core, share the children evenly. Later hosts are used only
        # when the earlier hosts are full, and so become empty again after a burst.
        for start in range(0, len(serving), self._cores):
            host = min(serving[start : start + self._cores], key=lambda each: each.child_count)
            if host.child_count < most_children:
                return host
        return None

    def _retire_outdated_hosts(self) -> None:
        """Make sure that a child gets the present environment and limits, as a process would."""
        inherited_state = (current_environment(), current_inherited_state())
        if inherited_state != self._inherited_state:
            self._inherited_state = inherited_state
            for host in self._hosts:
                host.retire()

    def _start_host(self) -> SharedHost:
        env = environment({"PI_OFFLINE": "1"}, self._options.pi.env, WITHHELD_VARIABLES)
        host = SharedHost(self._options, env, self.keeper_servers)
        self._hosts.append(host)
        self._nursery.start_soon(host.run)
        return host
