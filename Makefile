PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet
OLDEST_PI := 0.82.1
NEWEST_PI := 1.11.0
OXLINT := oxlint@1
REAL_MODEL := .venv/real-model
WALK_VERSION := 1.2.0
WALK_SDIST := .venv/toolz-$(WALK_VERSION).tar.gz
SAME_FOR_EACH_USER := command_line detached doctor merging pi_logins pi_runners users_pi

.PHONY: demo install-agents test test-all test-exhaustive test-browser test-git test-other-user test-kills test-walk test-real-model bench verify lint check-typing check-install

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP) install 'pip>=25.1'
	$(PIP) install --editable '.[node]'
	touch $@

.venv/group-%: .venv/ready
	$(PIP) install --group $*
	touch $@

# The variable makes sure of the pinned Pi, whatever `pi` on PATH may be.
demo: .venv/ready
	@pi=$$($(BIN)/nursery-agents install-pi) && NURSERY_AGENTS_PI=$$pi $(BIN)/nursery-agents demo

# The tests start Python hundreds of times, perhaps where it may not write its own bytecode.
test: .venv/group-test
	$(BIN)/python -m compileall -q src
	$(BIN)/nursery-agents install-pi
	$(BIN)/python -m pytest --numprocesses 3 -m 'not extended' $(ARGS)

# This starts neither Claude Code nor Codex.
install-agents: .venv/ready
	$(BIN)/nursery-agents install-pi
	$(BIN)/nursery-agents install-pi --pi-version $(OLDEST_PI)
	$(BIN)/nursery-agents install-pi --pi-version $(NEWEST_PI)
	$(BIN)/nursery-agents install-harness claude
	$(BIN)/nursery-agents install-harness codex

# This adds more of the kill matrix, Ray, the oldest and the newest Pi, and Claude Code and Codex.
# Those two call home, so their tests get no network but loopback, which needs bubblewrap.
test-all: test install-agents
	$(BIN)/python -m pytest --numprocesses 3 -m 'extended and not exhaustive and not real_agent' $(ARGS)
	.ci/loopback-only $(BIN)/python -m pytest --numprocesses 3 -m real_agent $(ARGS)

# CI leaves this out. It runs the combinations that the rotations of `make test-all` pass over.
test-exhaustive: .venv/group-test install-agents
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m pytest --numprocesses 3 -m 'exhaustive and not real_agent' $(ARGS)

# Needs Chromium on PATH. The files' names keep them out of `make test`.
test-browser: .venv/group-browser
	$(BIN)/python -m pytest tests/batch/browser/page_*.py $(ARGS)

# Needs git-lfs and git-crypt on PATH.
test-git: .venv/group-test
	$(BIN)/python -m pytest tests/workspace/git_extensions.py $(ARGS)

# Tests the guards of sandboxes as root, through sudo, or as an ordinary user if you are root.
test-other-user: .venv/group-test
	$(BIN)/nursery-agents install-pi
	.ci/as-other-user $(BIN)/python -m pytest -p no:cacheprovider -m 'not extended' \
		$(or $(ARGS),tests/sandbox $(SAME_FOR_EACH_USER:%=--ignore tests/sandbox/test_%.py))

# KILLS says how often a batch and a workflow are each killed, in fives. The default is 10.
test-kills: .venv/group-test
	$(BIN)/nursery-agents install-pi
	$(BIN)/python -m pytest tests/workspace/kills.py tests/docs/workflow_kills.py $(ARGS)

# The first run downloads the source release of toolz, on which the batch works.
test-walk: .venv/group-test $(WALK_SDIST)
	$(BIN)/nursery-agents install-pi
	WALK_SDIST="$(CURDIR)/$(WALK_SDIST)" $(BIN)/python -m pytest tests/merge/walk.py $(ARGS)

$(WALK_SDIST): | .venv/ready
	$(PIP) download --no-deps --no-binary toolz --dest .venv toolz==$(WALK_VERSION)

# CI leaves this out. The first run downloads llama.cpp from conda-forge, and a model of 270 MB.
test-real-model: .venv/group-test $(REAL_MODEL)/smol.gguf $(REAL_MODEL)/llama/bin/llama-server
	$(BIN)/nursery-agents install-pi
	REAL_MODEL_FOLDER="$(CURDIR)/$(REAL_MODEL)" $(BIN)/python -m pytest tests/real_model/llama_cpp.py $(ARGS)

$(REAL_MODEL)/smol.gguf: tests/real_model/convert.py | .venv/ready
	$(PYTHON) -m venv --without-pip $(REAL_MODEL)/converter
	$(PIP) --python $(REAL_MODEL)/converter install --group real-model
	$(REAL_MODEL)/converter/bin/python $< $@

$(REAL_MODEL)/llama/bin/llama-server: | .venv/ready
	$(BIN)/python -P src/nursery_agents/process/installing/conda_forge.py "$(CURDIR)/$(REAL_MODEL)/llama" 'llama.cpp * cpu*'

# This rewrites the figures in docs/performance.md, unless ARGS names rows or has `--quick`. The
# Ray cluster is that of the tests.
bench: .venv/group-test .venv/group-bench
	$(BIN)/nursery-agents install-pi
	$(BIN)/python -m benchmarks.suite $(ARGS)

# Needs Spin and a C compiler. ARGS may name configurations.
verify:
	$(PYTHON) spec/verify.py $(ARGS)

lint: .venv/group-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	.ci/with-node npx --yes $(OXLINT) --deny-warnings src

# Users who still have trio-typing's stubs must get correct types from us.
check-typing: .venv/group-lint
	$(BIN)/mypy --strict tests/typing/api.py examples
	$(PYTHON) -m venv --without-pip .venv/trio-typing
	$(PIP) --python .venv/trio-typing install --group trio-typing .
	.venv/trio-typing/bin/mypy --strict --cache-dir .venv/trio-typing/cache tests/typing/api.py

check-install: .venv/ready
	.ci/check-install
