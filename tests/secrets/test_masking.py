"""What counts as a secret, and that no way of cutting a text lets one through."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nursery_agents import events
from nursery_agents._secrets.masker import masker_of
from nursery_agents._secrets.masking import EventMasker

KEY = "sk-made-up-4f9a7c21e8b3d605"
MASKER = masker_of({"MY_API_KEY": KEY})
MASK = "[secret:MY_API_KEY]"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ANTHROPIC_API_KEY", KEY),
        ("STRIPE_KEY", KEY),
        ("API_KEYS", KEY),
        ("API_KEY2", KEY),
        ("OPENAI_KEYS", KEY),
        ("PUBLICATION_DB_PASSWORD", "/x7Kq9mZp2Lw4Rt8"),
        ("db_token", "hunter22"),
        ("PGPASSWORD", "correct horse battery"),
        ("MYSQL_PWD", "s3cr3t!!"),
        ("CLIENT_SECRET", "123456789012"),
        ("SERVICE_CREDENTIALS", '{"id": "7",\n "key": "é"}'),
        ("AWS_SECRET_ACCESS_KEY", "/made/Up7MDENG/bPxRfiCYmadeUpKEY0123456"),
    ],
)
def test_a_secret_is_masked_as_it_is_and_as_json(name, value):
    masker = masker_of({name: value})
    assert masker.text(f"a {value} b") == f"a [secret:{name}] b"
    assert json.loads(masker.text(json.dumps([value]))) == [f"[secret:{name}]"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("HOME", KEY),
        ("PWD", "/home/me/Projects/2026/a/rather/long/path"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/google/key.json"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "service-account.json"),
        ("STRIPE_PUBLIC_KEY", KEY),
        ("MAX_TOKENS", "10000000"),
        ("DATABASE_URL", "postgres://app:${DB_PASSWORD}@db/main"),
        ("TLS_KEY", "certs/server-private.key"),
        ("SORT_KEY", "created_at_timestamp"),
        ("TOKEN_MODEL", "cl100k_base"),
        ("OPENAI_API_KEY", "your-api-key-here"),
        ("DATABASE_URL", "postgres://application@db/main?sslmode=verify-full"),
        ("SSH_AUTH_SOCK", "agent.socket.123456"),
        ("OAUTH_TOKEN_URL", "https://example.com/oauth/token"),
        ("GIT_CONFIG_KEY_0", "credential.helper"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("OPENAI_API_KEY", "not-needed"),
        ("MAX_TOKEN", "10000000"),
        ("DB_TOKEN", "abc123"),
        ("ISSUE_KEY", "PROJECT-1234"),
    ],
)
def test_a_value_that_may_occur_by_chance_is_left_alone(name, value):
    assert masker_of({name: value}).excerpt(f"a {value} b") == f"a {value} b"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SSH_PRIVATE_KEY", "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----"),
        ("AUTH_HEADER", "Bearer {}"),
        ("OPENAI_API_KEYS", "sk-another-made-up-key-1,{}"),
        ("REPO_URL", "https://{}@example.com/a.git"),
        ("JDBC_URL", "jdbc:postgresql://db/main?user=app&password={}&ssl=true"),
        ("CONNECTION", "Server=db;Password={};Pooling=false"),
        ("MY_OPTIONS", "--verbose --api-key={}"),
        ("SETTINGS", '{{"id": "7", "client_secret": "{}"}}'),
        ("SETTINGS", '{{"private_key": "-----BEGIN-----\\n{}\\n-----END-----"}}'),
        ("SLACK_WEBHOOK_URL", "https://example.com/services/T01/{}"),
    ],
)
def test_a_secret_that_is_part_of_a_value_is_masked_by_itself(name, value):
    assert masker_of({name: value.format(KEY)}).text(f"a {KEY} b") == f"a [secret:{name}] b"


def test_a_secret_is_masked_as_a_shell_quotes_it_and_as_a_number():
    masker = masker_of({"DB_PASSWORD": "pa$$-7731", "PIN_PASSWORD": "483920174655"})
    assert masker.text(r'x="pa\$\$-7731"') == 'x="[secret:DB_PASSWORD]"'
    assert masker.data([483920174655, 483920174656]) == ["[secret:PIN_PASSWORD]", 483920174656]


def test_a_password_in_a_url_is_a_secret_under_any_name():
    masker = masker_of({"DATABASE_URL": "postgres://app:p%40ss-7731@db/main"})
    text = "postgres://app:p%40ss-7731@db/main has the password p@ss-7731"
    assert masker.text(text) == (
        "postgres://app:[secret:DATABASE_URL]@db/main has the password [secret:DATABASE_URL]"
    )


def test_a_word_that_begins_a_password_is_left_alone_and_a_password_may_have_an_at_sign():
    masker = masker_of({"PGPASSWORD": "postgres123", "URL": "db://app:Xy7@kLm92pQr@db/x"})
    assert masker.excerpt("Xy7@kLm92pQr for postgres") == "[secret:URL] for postgres"


def test_secrets_that_overlap_are_masked_in_full():
    masker = masker_of(
        {"A_TOKEN": "abc123def456", "B_TOKEN": "def456ghi789", "C_TOKEN": "c123def4"}
    )
    assert masker.text("<abc123def456ghi789>") == "<[secret:A_TOKEN][secret:B_TOKEN]>"


@pytest.mark.parametrize("size", range(6, len(KEY)))
def test_an_excerpt_loses_the_rest_of_a_secret_that_was_cut(size):
    assert MASKER.excerpt(f"a {KEY[:size]}") == f"a {MASK}"
    assert MASKER.excerpt(f"{KEY[-size:]} b") == f"{MASK} b"
    inside = f"a {KEY[:size]}... b"
    assert MASKER.excerpt(inside) == (f"a {MASK}... b" if size >= 12 else inside)
    assert MASKER.text(inside) == inside


def test_data_of_any_depth_is_copied_only_if_it_has_a_secret():
    plain = {"a": [1, None, KEY[:10]]}
    assert MASKER.data(plain) is plain
    data = innermost = {KEY: [KEY, 7]}
    for _ in range(5000):
        data = [data]
    masked = MASKER.data(data)
    for _ in range(5000):
        [masked] = masked
    assert (masked, innermost) == ({MASK: [MASK, 7]}, {KEY: [KEY, 7]})


@given(
    st.lists(st.sampled_from([KEY, KEY[:5], KEY[:-1], "s", "sk", " ", "ab12ab12", "ab12", "cd"])),
    st.lists(st.integers(0, 150)),
)
def test_deltas_add_up_to_the_masked_text_however_it_is_split(parts, cuts):
    masker = masker_of({"MY_API_KEY": KEY, "A_TOKEN": "ab12ab12", "B_TOKEN": "ab12ab12cdcd"})
    text, masking = "".join(parts) + ".", EventMasker(masker)
    places = sorted({0, *cuts, len(text)})
    pieces = [text[start:end] for start, end in pairwise(places)]
    shown = [e for p in pieces for e in masking.take(events.TextDelta(child_id="c", text=p))]
    joined = "".join(event.text for event in shown)
    assert not any(secret in joined for secret in masker.secrets)
    if "ab12ab12ab12" not in text:  # There, the masks depend on which occurrence is taken.
        assert joined == masker.text(text)
    assert masking.flush() == []


def test_text_that_was_held_back_comes_before_the_end_of_its_message():
    masking = EventMasker(MASKER)
    [first] = masking.take(events.TextDelta(child_id="c", text="two asks"))
    end = events.MessageEnded(child_id="c", role="assistant", text="two asks", message={})
    second, last = masking.take(end)
    assert (first.text, second.text, last) == ("two ask", "s", end)


@pytest.mark.parametrize(
    ("outcome", "shown"), [("complete", "x sk-made"), ("aborted", f"x {MASK}")]
)
def test_the_deltas_and_their_message_agree_on_an_end_that_could_begin_a_secret(outcome, shown):
    masking = EventMasker(MASKER)
    fields = {"child_id": "c", "text": "x sk-made"}
    end = events.MessageEnded(**fields, role="assistant", message={}, outcome=outcome)
    *deltas, message = [*masking.take(events.TextDelta(**fields)), *masking.take(end)]
    assert "".join(delta.text for delta in deltas) == message.text == shown
