"""The frames between a supervisor and its shared host."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nursery_agents.pi.host import frames

NUMBERS = st.integers(0, 2**32 - 1)
MESSAGES = st.lists(
    st.tuples(NUMBERS, st.binary(min_size=1) | st.dictionaries(st.text(), st.text())), max_size=6
)


def joined(pieces):
    """One entry per byte of RPC, so that it does not matter where that was cut."""
    return [
        (n, each) for n, piece in pieces for each in (piece if type(piece) is bytes else [piece])
    ]


@given(MESSAGES, st.integers(1, 40))
def test_frames_arrive_whole_and_in_order_however_they_are_cut(messages, size):
    data = b"".join((frames.rpc if type(m) is bytes else frames.control)(n, m) for n, m in messages)
    reader = frames.FrameReader()
    read = [each for at in range(0, len(data), size) for each in reader.feed(data[at : at + size])]
    assert joined(read) == joined(messages)


@pytest.mark.parametrize("noise", [b"hello, world\n", bytes(9), b"\0\0\0\1\1\xff\xff\xff\xff"])
def test_noise_is_refused_at_its_first_header(noise):
    with pytest.raises(ValueError, match="begins no frame"):
        list(frames.FrameReader().feed(noise))
