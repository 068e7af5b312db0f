"""A web service that streams an agent's answer. A client that hangs up ends its agent.

    uvicorn fastapi_app:app
    curl -N localhost:8000/ask --json '{"prompt": "Summarise README.md"}'

The agents can use the shell, so serve only people whom you would give yours.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from nursery_agents import aio


class Question(BaseModel):
    prompt: str


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, aio.Supervisor]]:
    async with aio.open_supervisor(max_concurrency=4) as supervisor:
        yield {"supervisor": supervisor}


app = FastAPI(lifespan=lifespan)


async def start_agent(question: Question, request: Request) -> AsyncIterator[aio.EventStream]:
    """FastAPI leaves this block however the response ends, and leaving it ends the agent."""
    supervisor: aio.Supervisor = request.state.supervisor
    async with supervisor.spawn(question.prompt) as child, child.events() as stream:
        yield stream


@app.post("/ask")
async def ask(stream: Annotated[aio.EventStream, Depends(start_agent)]) -> StreamingResponse:
    async def answer() -> AsyncIterator[str]:
        async for event in stream:
            if event.type == "text_delta":
                yield event.text
            elif event.type == "state_changed" and event.state.is_terminal:
                yield f"\n[{event.state}]\n"

    return StreamingResponse(answer(), media_type="text/plain")
