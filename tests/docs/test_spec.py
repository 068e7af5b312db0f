"""Tests of the citations in spec/containment.pml. `make verify` checks the model itself."""

import pytest

from spec.citations import MODEL, read_steps, renumbered

STEP = """\
  /* {citation} */
  :: atomic {{ true ->
       step(Server, "forks") }}
"""
FORK = "src/nursery_agents/process/keepers/server.py KeeperServer._fork_keeper:1 `os.fork()`"


def test_every_step_cites_a_line_that_is_there():
    steps, problems = read_steps(MODEL.read_text())
    assert problems == []
    assert len(steps) == MODEL.read_text().count(":: ")


@pytest.mark.parametrize(
    ("citation", "problem"),
    [
        (FORK, "it is now at line"),
        (FORK.replace("os.fork", "os.spoon"), "it is gone"),
        (FORK.replace("_fork_keeper", "serve"), "it is gone"),
        (FORK.replace("_fork_keeper", "renamed"), "it is gone"),
        (FORK.replace("server.py", "moved.py"), "it is gone"),
        ("trust me", "no citation"),
    ],
)
def test_a_stale_citation_fails_and_only_a_moved_line_is_renumbered(citation, problem):
    model = STEP.format(citation=citation)
    [found] = read_steps(model)[1]
    assert problem in found
    assert read_steps(renumbered(model))[1] == ([] if citation == FORK else [found])
