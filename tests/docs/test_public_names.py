import inspect
import re
import subprocess
import sys

import pytest

from tests.docs.api_reference import MODULES


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_a_public_class_or_function_names_a_public_module_that_has_it(module):
    public = {each.__name__: each for each in MODULES}
    things = [getattr(module, name) for name in module.__all__]
    named = [each for each in things if inspect.isclass(each) or inspect.isfunction(each)]
    homes = {each: public.get(each.__module__) for each in named}
    assert homes
    assert [each for each, home in homes.items() if each.__name__ not in dir(home)] == []


def test_a_runner_is_loaded_only_when_it_is_used():
    source = "import sys; from nursery_agents import open_supervisor; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", source], text=True).split()
    assert "nursery_agents._supervisor.supervisor" in loaded
    assert [name for name in loaded if re.search(r"\.(pi|_pi|_ray)\b", name)] == []
