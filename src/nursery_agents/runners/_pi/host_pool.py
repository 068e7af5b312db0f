"""A supervisor's hosts for one runner: which one gets a child, and when there is a new one."""

import os
from typing import Final

import trio

from ..._util.services import Services
from ..._util.slots import Slots
from ...pi.invocation import WITHHELD_VARIABLES
from ...pi.settings import environment
from ...process.inherited_state import current_heritage
from ...process.keeper_servers import KeeperServers
from ...process.limits import highest_descriptor_limit
from .._capacity import cores
from .shared_host import Host, HostOptions

# With fewer children than this, a host has too little to do for another core to be worth 100 MB.
_CHILDREN_PER_CORE: Final = 32
# Opening a session takes milliseconds, in which the host's other children get nothing.
_STARTS_PER_CORE: Final = 16
_HOSTS_OWN_DESCRIPTORS: Final = 64
_DESCRIPTORS_PER_CHILD: Final = 2  # Its connection to the model, and a file.


class HostPool(trio.abc.AsyncResource):
    def __init__(self, options: HostOptions, services: Services) -> None:
        self.wardens = services.get(KeeperServers)
        self._cores = cores()
        self.starts = Slots(_STARTS_PER_CORE * self._cores)
        self._options = options
        self._nursery = services.nursery
        self._hosts: list[Host] = []
        self._heritage: object = None

    def choose(self) -> Host:
        """Seat a guest in it before the next checkpoint."""
        # A child gets the environment and limits of its own time, as a process would.
        if (heritage := (dict(os.environ), current_heritage())) != self._heritage:
            self._heritage = heritage
            for host in self._hosts:
                host.retire()
        self._hosts = [host for host in self._hosts if not host.gone.is_set()]
        serving = [host for host in self._hosts if host.takes_guests]
        fit = (highest_descriptor_limit() - _HOSTS_OWN_DESCRIPTORS) // _DESCRIPTORS_PER_CHILD
        full = min(self._options.max_children, max(fit, 1))
        if len(serving) < self._cores:
            full = min(full, _CHILDREN_PER_CORE)
        # The first few share evenly. Later ones are used only when those are full, and so empty
        # again after a burst.
        for start in range(0, len(serving), self._cores):
            host = min(serving[start : start + self._cores], key=lambda each: len(each.guests))
            if len(host.guests) < full:
                return host
        env = environment({"PI_OFFLINE": "1"}, self._options.pi.env, WITHHELD_VARIABLES)
        self._hosts.append(host := Host(self._options, env, self.wardens))
        self._nursery.start_soon(host.live)
        return host

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            for host in self._hosts:
                host.retire()
            for host in self._hosts:
                await host.gone.wait()
