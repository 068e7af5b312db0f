import pytest

from tests.workspace.support import COMMIT, sh


@pytest.fixture
def vendor(repository):
    """The user has checked out `vendor` and `vendor/deep`, and not `unused`. No remote is left."""
    add = "git -c protocol.file.allow=always submodule -q"
    sh(
        f"for n in deep lib; do git init -q ../$n\n"
        f"(cd ../$n; echo $n > $n.c; git add .; {COMMIT} 1); done\n"
        f"(cd ../lib; {add} add ../deep deep; {COMMIT} 2)\n"
        f"{add} add ../lib vendor; {add} add ../deep unused; {add} update --init --recursive\n"
        f"{COMMIT} submodules; git submodule -q deinit -f unused; rm -rf ../lib ../deep"
    )
