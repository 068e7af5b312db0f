"""Holds the messages that we send to the schema which the protocol's makers publish."""

PARAMS = {
    "initialize": "InitializeRequest",
    "authenticate": "AuthenticateRequest",
    "session/new": "NewSessionRequest",
    "session/load": "LoadSessionRequest",
    "session/resume": "ResumeSessionRequest",
    "session/fork": "ForkSessionRequest",
    "session/close": "CloseSessionRequest",
    "session/set_mode": "SetSessionModeRequest",
    "session/set_title": "SetSessionTitleRequest",
    "session/set_config_option": "SetSessionConfigOptionSelectRequest",
    "session/prompt": "PromptRequest",
    "session/cancel": "CancelNotification",
}


def check_sent(message):
    from acp import schema

    assert message["jsonrpc"] == "2.0"
    if "method" in message:
        assert ("id" in message) == (message["method"] != "session/cancel")
        name, body = PARAMS[message["method"]], message["params"]
    elif "error" in message:
        name, body = "Error", message["error"]
    else:
        name, body = "RequestPermissionResponse", message["result"]
    # The models pass over a field that they do not know or cannot read, which the dump then lacks.
    parsed = getattr(schema, name).model_validate(body)
    assert parsed.model_dump(mode="json", by_alias=True, exclude_unset=True) == body
