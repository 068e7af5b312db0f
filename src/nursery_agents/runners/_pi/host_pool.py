"""Spreading children over shared hosts, and starting a host when the others are full."""

import os
from typing import Final

import trio

from ..._util.services import Services
from ..._util.slots import Slots
from ...process.environment import WITHHELD_VARIABLES, environment
from ...process.inherited_state import current_inherited_state
from ...process.keeper_servers import KeeperServers
from ...process.limits import highest_descriptor_limit
from .._capacity import cores
from .shared_host import HostOptions, SharedHost

# With fewer children than this, a host has too little to do for another core to be worth 100 MB.
_CHILDREN_PER_CORE: Final = 32
# Opening a session takes milliseconds, during which the host serves none of its other children.
_STARTS_PER_CORE: Final = 16
_HOSTS_OWN_DESCRIPTORS: Final = 64
_DESCRIPTORS_PER_CHILD: Final = 2  # The child's connection to the model, and a file.


class HostPool(trio.abc.AsyncResource):
    """The shared hosts that one `SdkRunner` has for one supervisor.

    Attributes:
        starts: Limits how many children may be opening their sessions at once.
    """

    def __init__(self, options: HostOptions, services: Services) -> None:
        self.keeper_servers = services.get(KeeperServers)
        self._cores = cores()
        self.starts = Slots(_STARTS_PER_CORE * self._cores)
        self._options = options
        self._nursery = services.nursery
        self._hosts: list[SharedHost] = []
        self._inherited_state: object = None

    def choose(self) -> SharedHost:
        """Return a host with room for a child. Add the child before the next checkpoint."""
        self._retire_outdated_hosts()
        self._hosts = [host for host in self._hosts if not host.gone.is_set()]
        serving = [host for host in self._hosts if host.takes_children]
        fit = (highest_descriptor_limit() - _HOSTS_OWN_DESCRIPTORS) // _DESCRIPTORS_PER_CHILD
        most_children = min(self._options.max_children, max(fit, 1))
        if len(serving) < self._cores:
            most_children = min(most_children, _CHILDREN_PER_CORE)
        # The first hosts, one for each core, share the children evenly. Later hosts are used only
        # when the earlier hosts are full, and so become empty again after a burst.
        for start in range(0, len(serving), self._cores):
            host = min(serving[start : start + self._cores], key=lambda each: each.child_count)
            if host.child_count < most_children:
                return host
        return self._start_host()

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            for host in self._hosts:
                host.retire()
            for host in self._hosts:
                await host.gone.wait()

    def _retire_outdated_hosts(self) -> None:
        """Make sure that a child gets the present environment and limits, as a process would."""
        inherited_state = (dict(os.environ), current_inherited_state())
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
