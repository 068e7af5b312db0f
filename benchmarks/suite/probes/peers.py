"""The probe of the peers, each through the async streaming API that its README shows.

The peers keep their default limits, and get the flags that `SubprocessRunner` gives Pi. Each task
has a fresh process. With `reuse`, each worker keeps its process and calls `new_session` between
tasks. Only the peer under test is imported.
"""

import asyncio
from contextlib import AsyncExitStack

from .. import work
from ..meters import Stalls, stopwatch

_MODEL = f"{work.PROVIDER}/{work.MODEL}"


def _pi_agent_python_sdk(command):
    from pi_agent import AsyncPiClient

    async def ask(client, prompt):
        async with client.stream(prompt) as stream:
            deltas = []
            async for event in stream:
                text = event.text_delta
                if text is not None:
                    deltas.append(text)
            return (await stream.result()).text, "".join(deltas)

    return lambda: AsyncPiClient(executable=command, model=_MODEL, no_session=True), ask


def _pi_py_sdk(command):
    from pi_py_sdk import MessageUpdateEvent, PiAgent, PiConfig, message_text, parse_message

    async def ask(client, prompt):
        deltas = []
        last = None
        async for event in client.prompt_stream(prompt):
            if isinstance(event, MessageUpdateEvent):
                update = event.assistantMessageEvent
                if update and update.type == "text_delta":
                    deltas.append(update.delta)
            elif event.type == "message_end":
                last = event.message
        return message_text(parse_message(last)), "".join(deltas)

    # `bin` is one word, so Pi's script finds the same Node through PATH.
    return lambda: PiAgent(config=PiConfig(bin=command[-1], model=_MODEL, no_session=True)), ask


_PEERS = {"pi-agent-python-sdk": _pi_agent_python_sdk, "pi-py-sdk": _pi_py_sdk}


async def _work(connect, ask, pending, reuse, outcomes):
    async with AsyncExitStack() as process:
        client = None
        for prompt in pending:
            try:
                if client is None:
                    client = await process.enter_async_context(connect())
                else:
                    await client.new_session()
                outcomes[prompt] = await ask(client, prompt)
            except Exception as error:
                outcomes[prompt] = f"{type(error).__name__}: {error}"
            if not reuse or isinstance(outcomes[prompt], str):
                client = None
                await process.aclose()


async def _run(peer, prompts, concurrency, reuse, stalls):
    pending = iter(prompts)
    outcomes = {}
    watcher = asyncio.create_task(stalls.watch(asyncio.sleep)) if stalls else None
    await asyncio.gather(*(_work(*peer, pending, reuse, outcomes) for _ in range(concurrency)))
    if watcher:
        watcher.cancel()
    return outcomes


def tasks(client, command, prompts, concurrency, watch_stalls, reuse=False):
    peer = _PEERS[client](command)
    stalls = Stalls()
    meter = stalls if watch_stalls else None
    with stopwatch() as figures:
        outcomes = asyncio.run(_run(peer, prompts, concurrency, reuse, meter))
    return figures | stalls.figures | work.judge(prompts, outcomes)
