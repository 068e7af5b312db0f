"""The runner that puts children on the nodes of a Ray cluster.

    supervisor ── relay ══ Ray ══ node actor ── node worker ── a local runner and its agents

The relay is a process of ours that is Ray's driver. The relay and the node actor only reserve room
and carry bytes. The node worker is a process that runs one supervisor's children on one node.

    In the supervisor's process   cluster, connection, link, agent
    In the relay                  relay, reservations
    On a node                     node_actor, node_worker, remote_run, node_sandbox
    In several of these           messages, packed_launch, session_copy
"""

import os
import pickle
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial
from importlib.util import find_spec
from typing import Any, Final

from ..._secrets.detection import looks_like_variable_name
from ..._util.errors import require_optional, require_seconds, require_size, require_text
from ..._util.public import public_in
from ..._util.scopes import protected_context
from ..._values.nesting import GUARD_VARIABLES
from ..._values.task import Task
from ...process.support import require_posix
from .._contract import Agent, ChildRunner, Launch
from .._subprocess import SubprocessRunner
from .agent import RemoteAgent
from .cluster import Cluster
from .connection import ClusterOptions
from .messages import Size

_LONGEST_NODE_TIMEOUT: Final = 3600


@public_in("nursery_agents.runners")
class RayRunner(ChildRunner):
    """Runs each child on a node that Ray chooses, through a local runner there.

    Args:
        address: The cluster's `host:port`, or "auto" for the one that this machine has joined.
            Default: a private Ray on this machine, which ends with the supervisor's block.
        runner: What runs the children on each node. The nodes get it as a pickle, with its `env`.
            Default: `SubprocessRunner()`.
        cpus, memory: The cores and bytes to reserve for a task that declares none.
        forward_env: The names of variables, such as keys, whose values the nodes are to get. A
            sandbox there lets these variables in.
        node_timeout: The seconds of silence after which a node ends its children, and they fail
            with `node_lost`.

    Raises:
        ModuleNotFoundError: Ray is not installed.
        RuntimeError: On Windows, where it needs WSL.
    """

    name = "ray"

    def __init__(
        self,
        address: str | None = None,
        *,
        runner: ChildRunner | None = None,
        cpus: float = 1,
        memory: float | None = None,
        forward_env: Iterable[str] = (),
        node_timeout: float = 30.0,
    ) -> None:
        require_posix()
        if find_spec("ray") is None:
            raise ModuleNotFoundError("Ray is missing: install nursery-agents with its extra [ray]")
        if not 0 < require_seconds("node_timeout", node_timeout) <= _LONGEST_NODE_TIMEOUT:
            raise ValueError(f"node_timeout must be above 0 and at most {_LONGEST_NODE_TIMEOUT}")
        require_size(cpus or 0, memory)
        self._size = Size(cpus, memory)
        self._forwarded = (*_variable_names(forward_env), *GUARD_VARIABLES)
        self._local = SubprocessRunner() if runner is None else runner
        self._options = ClusterOptions(_checked(address), _pickled(self._local), node_timeout)
        self._cluster_key = object()  # The runner cannot be the key: a subclass may be unhashable.
        self.honours = self._local.honours

    def open(self, launch: Launch) -> AbstractAsyncContextManager[Agent]:
        return self._open(launch)

    def explain_refusal(self, task: Task[object]) -> str | None:
        return self._local.explain_refusal(task)

    def describe_defaults(self, task: Task[object]) -> Mapping[str, Any]:
        return self._local.describe_defaults(task)

    def base_environment(self) -> Mapping[str, str | None]:
        return self._local.base_environment()

    def for_detached_child(self) -> ChildRunner | None:
        return self if type(self) is RayRunner else None  # A subclass has the user's code in it.

    @protected_context
    async def _open(self, launch: Launch) -> AsyncIterator[Agent]:
        size = Size(launch.task.cpus or self._size.cpus, launch.task.memory or self._size.memory)
        env = {name: os.environ[name] for name in self._forwarded if name in os.environ}
        # A private Ray inherits this whole environment.
        shared_names = frozenset(os.environ if self._options.address is None else env)
        services = launch.services
        cluster = services.get(partial(Cluster, self._options, services), key=self._cluster_key)
        reservation = cluster.reservation_for(launch.child_id, launch.ancestry.parent, size)
        agent = RemoteAgent(launch)
        try:
            await agent.open_on_node(reservation, env, shared_names)
            yield agent
            await agent.flush()
        finally:
            await agent.tear_down()


def _checked(address: str | None) -> str | None:
    if address is None:
        return None
    address = require_text("address", address).strip()
    if address == "auto":
        return address
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not (port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError(
            f"address must be 'auto' or the head's host and port, such as 'head:6379', not "
            f"{address!r}. Ray Client and the dashboard will not do: run on one of the nodes"
        )
    return address


def _pickled(runner: ChildRunner) -> bytes:
    require_optional("runner", runner, ChildRunner)
    if isinstance(runner, RayRunner):
        raise ValueError("runner is the local one for each node, and cannot be a RayRunner")
    try:
        return pickle.dumps(runner)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(f"the runner cannot be pickled, so no node can get it: {error}") from None


def _variable_names(names: Iterable[str]) -> list[str]:
    if isinstance(names, str) or hasattr(names, "keys"):
        raise TypeError("forward_env must be a list of names, such as ['ANTHROPIC_API_KEY']")
    checked = [require_text("a name in forward_env", name) for name in names]
    for name in checked:
        if not name.isidentifier():
            raise ValueError("only the names of variables can be forwarded, without values")
        if name not in os.environ:
            which = f": {name}" if looks_like_variable_name(name) else ""
            raise ValueError(f"a variable to forward is not set{which}")
    return checked
