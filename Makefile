# `make help` lists the targets. Each makes .venv on first use.
PYTHON ?= python3
OLDEST_PYTHON ?= python3.10
VENV ?= .venv
RUN = $(VENV)/bin/python
# One process for each core. ARGS='-n 0' runs the tests in a single one.
PYTEST = -m pytest -q -n auto --maxprocesses 4 --dist loadfile
# For test-versions: each version of Keras, and what is installed with it.
KERAS_VERSIONS ?= 3.10 3.15
PACKAGES_FOR_3.10 = 'tensorflow==2.19.*'
PACKAGES_FOR_3.15 = tensorflow keras-hub safetensors
TEST_PACKAGES = google-crc32c pytest pytest-xdist selenium
CORPUS = $(addprefix ../shared/,models keras_models lite_models jax_export)
BENCHES ?= counting large_graphs lite large_keras views checkpoints prediction advice training batches epochs threads variants gate language_model

.PHONY: help demo sizes prof cost threads compare report vendor single \
	lint test test-all test-oldest test-versions bench corpus

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1\t\2/p' $(MAKEFILE_LIST) | expand -t 14

$(VENV)/ready: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(RUN) -m pip install --quiet $$($(RUN) tools/package.py requirements)
	$(RUN) -m pip install --quiet tflite-micro || echo "One test will be skipped."
	touch $@

demo/resnet50/fingerprint.pb: | $(VENV)/ready
	TF_CPP_MIN_LOG_LEVEL=3 KERAS_BACKEND=tensorflow $(RUN) -c "import keras; \
	keras.applications.ResNet50(weights=None).export('demo/resnet50', verbose=False)"

demo: demo/resnet50/fingerprint.pb $(VENV)/ready ## Every tool on ResNet-50, then demo/report.html
	$(RUN) scripts/model_prof.py demo/resnet50 --steps 20 --json demo/prof.json
	$(RUN) scripts/checkpoint_sizes.py demo/resnet50 --check --depth 1 --top 5 --json demo/sizes.json
	$(RUN) scripts/cost_analysis.py demo/resnet50 --memory_report --top 8 --json demo/cost.json
	$(RUN) scripts/thread_bench.py demo/resnet50 --variants tflite,tflite_dynamic \
		--intra_op_threads 1,2 --json demo/threads.json
	$(RUN) scripts/html_report.py demo/prof.json demo/sizes.json demo/cost.json \
		demo/threads.json --title ResNet-50 -o demo/report.html

sizes: $(VENV)/ready ## checkpoint_sizes: MODEL=path ARGS='...'
	@$(RUN) scripts/checkpoint_sizes.py $(if $(MODEL),"$(MODEL)") $(ARGS)

prof: $(VENV)/ready ## model_prof: MODEL=path ARGS='...'
	@$(RUN) scripts/model_prof.py $(if $(MODEL),"$(MODEL)") $(ARGS)

cost: $(VENV)/ready ## cost_analysis: MODEL=path ARGS='...'
	@$(RUN) scripts/cost_analysis.py $(if $(MODEL),"$(MODEL)") $(ARGS)

threads: $(VENV)/ready ## thread_bench: MODEL=path ARGS='...'
	@$(RUN) scripts/thread_bench.py $(if $(MODEL),"$(MODEL)") $(ARGS)

compare: $(VENV)/ready ## compare_runs: ARGS='old.json new.json ...'
	@$(RUN) scripts/compare_runs.py $(ARGS)

report: $(VENV)/ready ## html_report: ARGS='result.json ... -o report.html'
	@$(RUN) scripts/html_report.py $(ARGS)

vendor: ## Copy the scripts and their helpers: DEST=dir
	@$(PYTHON) tools/package.py vendor "$(DEST)"

single: ## Each tool as one .py and one .pyz, in dist/ or DEST=dir
	@$(PYTHON) tools/package.py single "$(or $(DEST),dist)"

lint: $(VENV)/ready ## ruff on everything, mypy on the source
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy

test: $(VENV)/ready ## The quick tests
	$(RUN) $(PYTEST) $(ARGS)

test-all: $(VENV)/ready ## All tests, with large networks and installs
	$(RUN) $(PYTEST) -m "" $(ARGS)

.venv-oldest/ready: setup.cfg
	PYENV_VERSION=3.10 $(OLDEST_PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install --quiet 'tensorflow==2.15.*' $(TEST_PACKAGES)
	touch $@

test-oldest: .venv-oldest/ready $(VENV)/ready ## The quick tests on Python 3.10 and TensorFlow 2.15
	OTHER_KERAS_PYTHON="$(abspath $(RUN))" .venv-oldest/bin/python $(PYTEST) $(ARGS)

.PRECIOUS: .venv-keras%/ready
.venv-keras%/ready: setup.cfg
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet 'keras==$*.*' \
		$(or $(PACKAGES_FOR_$*),tensorflow) $(TEST_PACKAGES)
	touch $@

test-versions: $(KERAS_VERSIONS:%=.venv-keras%/ready) ## The quick tests on Keras 3.10 and 3.15: KERAS_VERSIONS='...'
	for version in $(KERAS_VERSIONS); do \
		.venv-keras$$version/bin/python $(PYTEST) $(ARGS) || exit; \
	done

bench: $(VENV)/ready .venv-keras3.15/ready ## Speed, memory and accuracy targets: BENCHES='...'
	@for name in $(BENCHES); do echo "== $$name"; $(RUN) tests/bench/$$name.py || exit; done

corpus: $(VENV)/ready ## Every tool on a folder of real models: MODELS=dir
	$(RUN) tests/corpus.py $(ARGS) $(if $(MODELS),"$(MODELS)",$(CORPUS))
