"""The files with which Bedrock and Vertex sign in, which lie in folders that a sandbox hides."""

import configparser
import io
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from ..._values.start_errors import CannotStartError

# A profile with one of these signs in through other programs, files or profiles.
_INDIRECT_AWS_KEYS: Final = (
    *("sso_session", "sso_start_url", "login_session", "credential_process"),
    *("source_profile", "web_identity_token_file"),
)
_AWS_KEYS: Final = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")


def default_google_credentials(env: Mapping[str, str]) -> str:
    return str(_home(env) / ".config/gcloud/application_default_credentials.json")


def require_whole_google_credentials(text: str, file: Path) -> None:
    """Raise `CannotStartError` for credentials that take their token from a file or a program."""
    try:
        source = json.loads(text).get("credential_source") or {}
    except (ValueError, AttributeError, RecursionError):
        return  # Pi says what is wrong with the file.
    if "file" in source or "executable" in source:
        raise CannotStartError(
            f"{file} takes its token from another file or a program, which a sandbox does not "
            "have. Use `gcloud auth application-default login`, a service account's key or "
            "GOOGLE_CLOUD_API_KEY"
        )


def aws_profile_files(env: Mapping[str, str], *, needs_keys: bool) -> dict[str, str]:
    """Return AWS's two files with only the profile in use, by the variables that name the files.

    Without `needs_keys`, the files keep only the profile's settings, such as its region. Raises
    `CannotStartError`.
    """
    profile = env.get("AWS_PROFILE") or "default"
    in_config = profile if profile == "default" else f"profile {profile}"
    files = {}
    for variable, name, section in (
        ("AWS_CONFIG_FILE", "config", in_config),
        ("AWS_SHARED_CREDENTIALS_FILE", "credentials", profile),
    ):
        values = _read_section(Path(env.get(variable) or _home(env) / ".aws" / name), section)
        indirect = [key for key in _INDIRECT_AWS_KEYS if key in values]
        if not needs_keys:
            values = {k: v for k, v in values.items() if k not in (*indirect, *_AWS_KEYS)}
        elif indirect:
            raise CannotStartError(
                f"the AWS profile {profile} signs in by {indirect[0]}, which needs files that a "
                "sandbox hides. Set AWS_BEARER_TOKEN_BEDROCK, or unset AWS_PROFILE and set the "
                f"variables from `aws configure export-credentials --profile {profile} "
                "--format env`"
            )
        if values:
            only = configparser.RawConfigParser()
            only[section] = values
            text = io.StringIO()
            only.write(text)
            files[variable] = text.getvalue()
    return files


def _read_section(file: Path, section: str) -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(file, "utf-8")
    except (configparser.Error, UnicodeError):  # The error's text may quote a line with a key.
        raise CannotStartError(f"{file} is broken, so a sandbox cannot have its profile") from None
    return dict(parser[section]) if parser.has_section(section) else {}


def _home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or os.path.expanduser("~"))
