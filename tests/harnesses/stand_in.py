"""A small agent that speaks ACP. It asks the scripted model, and has `bash` and MCP tools.

With STAND_IN_HOME it keeps its sessions in that folder, and can resume and fork them, or do what
STAND_IN_CAN lists. It writes a turn's answer late if STAND_IN_FLUSH is "exit", or "never".
"""

import itertools
import json
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress

HOME = os.environ.get("STAND_IN_HOME")
CAN = os.environ.get("STAND_IN_CAN", "resume fork").split() if HOME else []
FLUSH = os.environ.get("STAND_IN_FLUSH")
BASH = {"name": "bash", "parameters": {}}
writing = threading.Lock()
ids = itertools.count(1)
permissions = queue.Queue()


class RefusedError(Exception):
    pass


def send(stream, **message):
    with writing:
        stream.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
        stream.flush()


class McpServer:
    def __init__(self, entry):
        self.name = entry["name"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([entry["command"], *entry["args"]], **pipes)
        self.ask("initialize", protocolVersion="2025-06-18", capabilities={})
        self.tools = self.ask("tools/list")["tools"]

    def ask(self, method, **params):
        send(self.process.stdin, id=next(ids), method=method, params=params)
        return json.loads(self.process.stdout.readline())["result"]


class Session:
    def __init__(self, session_id, params, messages):
        self.id = session_id
        self.cwd = params["cwd"]
        self.servers = [McpServer(entry) for entry in params["mcpServers"]]
        self.system = params.get("systemPrompt", {}).get("content", "")
        self.messages = messages
        self.written = len(messages) if session_id == params.get("sessionId") else 0
        self.model = "scripted-1"
        self.mode = "auto"
        self.is_cancelled = False
        self.interrupt = lambda: None

    def describe(self):
        models = [{"value": name, "name": name} for name in ("scripted-1", "scripted-2")]
        option = {"id": "m", "name": "Model", "category": "model", "type": "select"}
        modes = [{"id": name, "name": name} for name in ("auto", "default")]
        return {
            "sessionId": self.id,
            "modes": {"currentModeId": self.mode, "availableModes": modes},
            "configOptions": [{**option, "currentValue": self.model, "options": models}],
        }

    def update(self, kind, /, **fields):
        params = {"sessionId": self.id, "update": {"sessionUpdate": kind, **fields}}
        send(sys.stdout, method="session/update", params=params)

    def cancel(self):
        self.is_cancelled = True
        with suppress(OSError):
            self.interrupt()

    def add(self, message):
        self.messages.append(message)
        if message["role"] != "assistant" or not FLUSH:
            self.flush()

    def flush(self):
        if HOME:
            with open(os.path.join(HOME, self.id), "a") as file:
                file.writelines(json.dumps(each) + "\n" for each in self.messages[self.written :])
            self.written = len(self.messages)

    def take_turn(self, request_id, blocks):
        self.is_cancelled = False
        self.add({"role": "user", "content": [as_model_part(block) for block in blocks]})
        usage = {"inputTokens": 0, "outputTokens": 0}
        finish = "tool_calls"
        try:
            while finish == "tool_calls" and not self.is_cancelled:
                finish = self.take_step(usage)
        except RefusedError as error:
            send(sys.stdout, id=request_id, error={"code": error.args[0], "message": error.args[1]})
            return
        if "STAND_IN_PRICE" in os.environ:  # The protocol has the cost of the whole session.
            replies = sum(each["role"] == "assistant" for each in self.messages)
            cost = {"amount": replies * float(os.environ["STAND_IN_PRICE"]), "currency": "USD"}
            self.update("usage_update", used=0, size=1, cost=cost)
        reason = "max_tokens" if finish == "length" else "end_turn"
        result = {"stopReason": "cancelled" if self.is_cancelled else reason}
        usage["totalTokens"] = sum(usage.values())
        send(sys.stdout, id=request_id, result={**result, "usage": usage})

    def take_step(self, usage):
        text, calls, finish = "", [], None
        for chunk in self.ask_model():
            [choice] = chunk["choices"]
            piece = choice["delta"].get("content", "")
            self.update("agent_message_chunk", content={"type": "text", "text": piece})
            text += piece
            calls += choice["delta"].get("tool_calls", [])
            finish = choice["finish_reason"]
            usage["inputTokens"] += chunk.get("usage", {}).get("prompt_tokens", 0)
            usage["outputTokens"] += chunk.get("usage", {}).get("completion_tokens", 0)
        if finish is None and not self.is_cancelled:
            raise RefusedError(-32603, "Connection error.")
        self.add({"role": "assistant", "content": text})
        for call in calls:
            function = call["function"]
            output = self.call(call["id"], function["name"], json.loads(function["arguments"]))
            self.add({"role": "tool", "content": output})
        return finish

    def ask_model(self):
        tools = [BASH, *(tool for server in self.servers for tool in server.tools)]
        messages = [{"role": "system", "content": self.system}, *self.messages]
        offered = [{"function": tool} for tool in tools]
        body = json.dumps({"model": self.model, "messages": messages, "tools": offered})
        port = os.environ["STAND_IN_URL"].split(":")[2].partition("/")[0]
        head = f"Authorization: Bearer {os.environ['STAND_IN_KEY']}\r\nContent-Length: {len(body)}"
        with socket.socket() as connection, connection.makefile() as lines:
            connection.connect(("127.0.0.1", int(port)))
            self.interrupt = lambda: connection.shutdown(socket.SHUT_RDWR)
            connection.sendall(f"POST / HTTP/1.0\r\n{head}\r\n\r\n{body}".encode())
            status = int((lines.readline() or "- 200").split()[1])
            if status != 200:
                raise RefusedError(status, lines.read().partition("\n\n")[2])
            yield from (json.loads(line[6:]) for line in lines if line.startswith("data: {"))

    def call(self, call_id, name, arguments):
        server = next((s for s in self.servers if name in [t["name"] for t in s.tools]), None)
        about = {"title": arguments.get("command", name), "kind": "execute"}
        if server:
            about = {"title": f"{server.name}_{name}", "kind": "other"}
        self.update("tool_call", toolCallId=call_id, status="pending", **about)
        if not self.may_run({"toolCallId": call_id, "rawInput": arguments}):
            output, has_failed = "Rejected.", True
        elif server:
            result = server.ask("tools/call", name=name, arguments=arguments)
            output, has_failed = result["content"][0]["text"], result["isError"]
        else:
            output, has_failed = self.run_shell(call_id, arguments["command"])
        status = "failed" if has_failed else "completed"
        self.update("tool_call_update", toolCallId=call_id, status=status, content=shown(output))
        return output

    def may_run(self, call):
        kinds = ("allow_always", "reject_once", "allow_once")
        options = [{"optionId": str(n), "name": kind, "kind": kind} for n, kind in enumerate(kinds)]
        params = {"sessionId": self.id, "toolCall": call, "options": options}
        send(sys.stdout, id=next(ids), method="session/request_permission", params=params)
        return permissions.get()["outcome"].get("optionId") == "2"

    def run_shell(self, call_id, command):
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        with subprocess.Popen(
            ["bash", "-c", command], cwd=self.cwd, text=True, process_group=0, **pipes
        ) as shell:
            self.interrupt = lambda: shell.poll() is None and os.killpg(shell.pid, signal.SIGKILL)
            output = ""
            for line in shell.stdout:
                output += line
                progress = {"status": "in_progress", "content": shown(output)}
                self.update("tool_call_update", toolCallId=call_id, **progress)
        return output, shell.returncode != 0


def shown(output):
    return [{"type": "content", "content": {"type": "text", "text": output}}]


def as_model_part(block):
    if block["type"] == "image":
        return {"image_url": {"url": f"data:{block['mimeType']};base64,{block['data']}"}}
    return block


def open_session(method, params):
    messages = []
    if method != "session/new":
        with open(os.path.join(HOME, params["sessionId"])) as file:
            messages = list(map(json.loads, file))
    is_new = method in ("session/new", "session/fork")
    session_id = os.urandom(8).hex() if is_new else params["sessionId"]
    return Session(session_id, params, messages)


def main():
    threading.excepthook = lambda failure: (sys.excepthook(*failure[:3]), os._exit(1))
    session = None
    for line in sys.stdin:
        message = json.loads(line)
        method, params, result = message.get("method"), message.get("params"), None
        match method:
            case None:
                permissions.put(message["result"])
            case "initialize":
                can = {"systemPrompt": {}, **{name: {} for name in CAN if name != "load"}}
                capabilities = {"promptCapabilities": {"image": True}, "sessionCapabilities": can}
                capabilities["loadSession"] = "load" in CAN
                result = {"protocolVersion": 1, "agentCapabilities": capabilities}
            case "session/new" | "session/resume" | "session/load" | "session/fork":
                try:
                    session = open_session(method, params)
                    result = session.describe()
                except FileNotFoundError:
                    send(sys.stdout, id=message["id"], error={"code": -32002, "message": "Gone"})
            case "session/set_mode":
                session.mode, result = params["modeId"], {}
            case "session/set_config_option":
                session.model = params["value"]
                result = {"configOptions": session.describe()["configOptions"]}
            case "session/prompt":
                turn = (message["id"], params["prompt"])
                threading.Thread(target=session.take_turn, args=turn, daemon=True).start()
            case "session/cancel":
                session.cancel()
        if result is not None:
            send(sys.stdout, id=message["id"], result=result)
    if session and FLUSH == "exit":
        session.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
