# `make help` lists the targets. Each one first installs what it lacks.

# OLDEST=1 builds and tests against the oldest supported Python, PyTorch and Triton.
ifeq ($(OLDEST),1)
  SUFFIX := -oldest
  REQUIREMENTS := requirements/dev.txt requirements/oldest.txt
  PYTHON_VERSION := 3.12
else
  REQUIREMENTS := requirements/dev.txt
endif

VENV ?= .venv$(SUFFIX)
BUILD ?= build$(SUFFIX)
PYTHON := $(VENV)/bin/python
JOBS ?= $(shell nproc)
ifeq ($(origin CXX),default)
  CXX := $(shell command -v apt-get >/dev/null && echo clang++-19 || echo c++)
endif

# Inductor, the benchmarks' peer, needs g++.
BUILD_PACKAGES := ca-certificates ccache clang-19 cmake g++ libcli11-dev libdlpack-dev libgmock-dev \
                  libgtest-dev libxxhash-dev libzstd-dev llvm-19-dev ninja-build nlohmann-json3-dev \
                  python3-dev python3-venv zlib1g-dev
LINT_PACKAGES := clang-format-19 clang-tidy-19
PACKAGES := $(BUILD_PACKAGES) $(if $(filter lint format,$(MAKECMDGOALS)),$(LINT_PACKAGES)) \
            $(if $(filter fuzz-readers sanitize,$(MAKECMDGOALS)),libclang-rt-19-dev)

CXX_FILES = $(shell find src python/bindings tests include examples -name '*.cpp' -o -name '*.[ch]')

# Lets a second checkout reuse the first one's objects.
export CCACHE_BASEDIR := $(CURDIR)

.NOTPARALLEL:
.DELETE_ON_ERROR:
.PHONY: build demo test stress sanitize fuzz fuzz-readers ops lint format bench wheel clean help \
        packages configure

build: configure  ## Build the Python module, the runtime library and tilefuse-run in place.
	cmake --build $(BUILD) --parallel $(JOBS) --target _core deploy

demo: build  ## Compile a language model and a Triton kernel, and check them against eager.
	$(PYTHON) -m examples.demo $(ARGS)

test: configure  ## Run the C++ and the Python tests. ARGS go to pytest.
	cmake --build $(BUILD) --parallel $(JOBS)
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error
	$(PYTHON) -m pytest $(ARGS)

stress: build  ## Run the stress tests at their full counts. ARGS go to pytest.
	$(PYTHON) -m pytest tests/python/stress --full-counts $(ARGS)

# LLVM's libraries are not instrumented, so they would not undo the poisoning that its headers do.
# Some tests ask for more memory than there can be.
sanitize: export ASAN_OPTIONS := allow_user_poisoning=0:allocator_may_return_null=1
sanitize: export TSAN_OPTIONS := allocator_may_return_null=1
sanitize: packages  ## Run the C++ tests under ASan with UBSan, and then under TSan.
	for kinds in address,undefined thread; do folder=$(BUILD)-$${kinds%,*}; \
	  cmake -S . -B $$folder -G Ninja -DCMAKE_CXX_COMPILER=$(CXX) -DCMAKE_CXX_FLAGS="-O0 -g1" \
	    -DTILEFUSE_SANITIZE=$$kinds -DTILEFUSE_TESTS=ON -DTILEFUSE_PYTHON=OFF && \
	  cmake --build $$folder --parallel $(JOBS) --target tests && \
	  ctest --test-dir $$folder --parallel $(JOBS) --output-on-failure --no-tests=error || exit; \
	done

fuzz: build  ## Compare 20,000 random programs with eager. ARGS are the first seed and the count.
	$(PYTHON) tests/python/program_fuzzer.py $(or $(ARGS),0 20000)

fuzz-readers: build  ## Run libFuzzer on the package and TTIR readers. ARGS are the seconds for each.
	cmake -S . -B $(BUILD)-fuzz -G Ninja -DCMAKE_CXX_COMPILER=$(CXX) -DCMAKE_CXX_FLAGS="-O1 -g1" \
	  -DTILEFUSE_RUNTIME_ONLY=ON -DTILEFUSE_FUZZERS=ON
	cmake --build $(BUILD)-fuzz --parallel $(JOBS) --target fuzz_package fuzz_ttir
	PYTHON=$(PYTHON) scripts/fuzz-readers $(BUILD)-fuzz $(or $(ARGS),600)

ops: build  ## Check PyTorch's OpInfo samples, and write docs/ops.md. Try ARGS=--help.
	$(PYTHON) tests/python/opinfo_sweep.py --table docs/ops.md $(ARGS)

lint: build  ## Run ruff, clang-format, mypy and clang-tidy.
	$(PYTHON) -m ruff format --check --quiet
	$(PYTHON) -m ruff check --quiet
	@clang-format-19 --dry-run --Werror $(CXX_FILES)
	$(PYTHON) -m mypy
	$(PYTHON) scripts/tidy.py --jobs $(JOBS) $(BUILD)

format: $(VENV)/.installed  ## Format all C++ and Python.
	$(PYTHON) -m ruff format --quiet
	@clang-format-19 -i $(CXX_FILES)

bench: build $(VENV)/.peers  ## Time Tilefuse beside its peers. Try ARGS=--help.
	$(PYTHON) -m benchmarks $(ARGS)

wheel: $(VENV)/.installed  ## Build a wheel into dist/, and check that it is self-contained.
	rm -rf $(BUILD)-wheel/dist
	CXX=$(CXX) CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(PYTHON) -m pip wheel . --no-build-isolation \
	  --no-deps --config-settings build-dir=$(BUILD)-wheel --wheel-dir $(BUILD)-wheel/dist
	$(PYTHON) scripts/check_wheel.py $(BUILD)-wheel/dist/*.whl
	mkdir -p dist && cp $(BUILD)-wheel/dist/*.whl dist/

clean:  ## Remove what was built, but keep the virtual environment.
	rm -rf $(BUILD) $(addprefix $(BUILD)-,wheel fuzz address thread) dist python/tilefuse/_core.* \
	  $(addprefix python/tilefuse/,bin include lib)

help:  ## List the targets.
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/make \1\t\2/p' Makefile | expand -t 19

packages:
	@scripts/install-packages $(PACKAGES)

$(VENV)/.installed: pyproject.toml $(REQUIREMENTS) | packages
	@scripts/make-venv $(VENV) "$(PYTHON_VERSION)" $(REQUIREMENTS)
	@touch $@

$(VENV)/.peers: requirements/bench.txt | $(VENV)/.installed
	@scripts/make-venv $(VENV) "$(PYTHON_VERSION)" $(REQUIREMENTS) $<
	@touch $@

configure: $(BUILD)/build.ninja
	@ninja -C $(BUILD) --quiet build.ninja

$(BUILD)/build.ninja: | $(VENV)/.installed
	cmake -S . -B $(BUILD) -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_COMPILER=$(CXX) \
	  -DTILEFUSE_TESTS=ON -DPython_EXECUTABLE="$(abspath $(PYTHON))"
