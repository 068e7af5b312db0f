import os

import hypothesis
from hypothesis import strategies

from nursery_agents.process.sandbox.resolver import Resolver

NAMES = ["", ".", "..", "folder", "inner", "near", "far", "up", "chain", "dangling", "missing"]


def test_a_path_resolves_as_the_standard_library_resolves_it(tmp_path):
    (tmp_path / "folder/inner").mkdir(parents=True)
    links = {
        "near": "folder/inner",
        "far": tmp_path / "folder",
        "folder/up": "..",
        "chain": "near/../up/far",
        "dangling": "missing/x",
    }
    for name, text in links.items():
        (tmp_path / name).symlink_to(text)
    resolver = Resolver()

    @hypothesis.given(strategies.lists(strategies.sampled_from(NAMES), max_size=5))
    def check(names):
        for path in ("/".join([str(tmp_path), *names]), "/".join(names)):
            assert resolver.resolve(path).path == os.path.realpath(path)

    check()
    followed = resolver.resolve(f"{tmp_path}/chain").links
    assert list(followed) == [f"{tmp_path}/{n}" for n in ("chain", "near", "folder/up", "far")]


def test_a_loop_of_links_has_an_end(tmp_path):
    (tmp_path / "loop").symlink_to("loop/loop")
    assert f"{tmp_path}/loop" in Resolver().resolve(f"{tmp_path}/loop").links
