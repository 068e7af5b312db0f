import base64
import json
from contextlib import suppress
from pathlib import Path

import pytest

from nursery_agents import Task
from nursery_agents._values import images
from nursery_agents.runners import SdkRunner, SubprocessRunner
from nursery_agents.testing import ScriptedRunner
from tests.command_line import cli
from tests.support import PIXEL, run_one

# The JPEG is progressive and has an end marker in a comment. The GIF has two frames.
IMAGES = {
    "image/png": PIXEL,
    "image/jpeg": base64.b64decode(
        "/9j/4AAQSkZJRgABAQAAAQABAAD//gAE/9n/2wBDAAgGBgcGBQgHBwcJCQgKDBQNDAsLDBkSEw8UHRofHh0aHBwg"
        "JC4nICIsIxwcKDcpLDAxNDQ0Hyc5PTgyPC4zNDL/2wBDAQkJCQwLDBgNDRgyIRwhMjIyMjIyMjIyMjIyMjIyMjIy"
        "MjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjL/wgARCAAIAAgDASIAAhEBAxEB/8QAFAABAAAAAAAAAAAA"
        "AAAAAAAAAP/EABQBAQAAAAAAAAAAAAAAAAAAAAD/2gAMAwEAAhADEAAAAQP/xAAVEAEBAAAAAAAAAAAAAAAAAAAA"
        "Ff/aAAgBAQABBQKO/8QAFBEBAAAAAAAAAAAAAAAAAAAAAP/aAAgBAwEBPwF//8QAFBEBAAAAAAAAAAAAAAAAAAAA"
        "AP/aAAgBAgEBPwF//8QAFRABAQAAAAAAAAAAAAAAAAAAADL/2gAIAQEABj8Cl//EABQQAQAAAAAAAAAAAAAAAAAA"
        "AAD/2gAIAQEAAT8hH//aAAwDAQACAAMAAAAQA//EABQRAQAAAAAAAAAAAAAAAAAAAAD/2gAIAQMBAT8Qf//EABQR"
        "AQAAAAAAAAAAAAAAAAAAAAD/2gAIAQIBAT8Qf//EABYQAAMAAAAAAAAAAAAAAAAAAAAR8P/aAAgBAQABPxC0f//Z"
    ),
    "image/gif": base64.b64decode(
        "R0lGODlhBAAEAIEAAAAAAP8AAAAAAAAAACH/C05FVFNDQVBFMi4wAwEAAAAsAAAAAAQABAAACAkAAQgcSLAggIAA"
        "IfkEAQAAAgAsAQABAAEAAQCBAAAA/wAAAAAAAAAACAQAAwQEADs="
    ),
    "image/webp": base64.b64decode(
        "UklGRjIAAABXRUJQVlA4ICYAAACQAQCdASoIAAgAAUAmJaQAAuaanMAA/vp4P1aqx+Bb+X+c4AAAAA=="
    ),
}
TRAILER = b"\0\0 what a camera adds"


@pytest.mark.parametrize("media_type", IMAGES)
def test_an_image_that_is_cut_at_any_byte_is_damaged(media_type):
    whole, file = IMAGES[media_type], Path("image")
    for data in (whole, whole + TRAILER):
        file.write_bytes(data)
        images.check_file(file)
        assert images.load([file], Path(), 10_000)[0][0] == media_type
    taken = []
    for length in range(16, len(whole)):
        with suppress(images.DamagedImageError):
            images.read([whole[:length]], Path(), 10_000)
            taken.append(length)
    # A GIF may end after any whole frame.
    ends_of_frames = [whole.rfind(b"!\xf9"), len(whole) - 1] if media_type == "image/gif" else []
    assert taken == ends_of_frames


def test_a_png_with_a_changed_byte_is_damaged():
    with pytest.raises(images.DamagedImageError, match="image 2 is"):
        images.read([PIXEL, PIXEL[:45] + b"?" + PIXEL[46:]], Path(), 10_000)


@pytest.mark.parametrize(
    "kind", [pytest.param(SubprocessRunner, marks=pytest.mark.extended), SdkRunner]
)
async def test_an_image_that_is_cut_short_is_rejected_before_any_call(kind, pi):
    refused = []
    async with pi.open(lambda request: "ok", kind=kind) as (supervisor, model):
        for whole in IMAGES.values():
            cut = whole[: len(whole) * 3 // 4]
            Path("cut").write_bytes(cut)
            refused += [await supervisor.run(Task("task", images=[each])) for each in (cut, "cut")]
        await supervisor.run(Task("task", images=[each + TRAILER for each in IMAGES.values()]))
    assert {result.stop_reason for result in refused} == {"prompt_rejected"}
    assert f"{Path.cwd()}/cut is cut short" in refused[-1].error
    assert [request.images for request in model.requests] == [tuple(IMAGES)]


async def test_the_scripted_runner_rejects_a_damaged_image_too():
    result = await run_one(ScriptedRunner({"task": "ok"}), Task("task", images=[PIXEL[:-20]]))
    assert result.stop_reason == "prompt_rejected"


async def test_a_batch_refuses_a_damaged_image_as_it_reads_its_input():
    rows = []
    for number, whole in enumerate(IMAGES.values()):
        Path(f"cut-{number}").write_bytes(whole[:-5])
        rows.append(json.dumps({"prompt": "task", "images": f"cut-{number}"}))
    code, _, err = await cli("batch", stdin="\n".join(rows).encode())
    assert (code, err.count("is cut short")) == (2, 4)
