PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
LEGS = $(patsubst trained,language,$(or $(LEG),trained pretrained))

.PHONY: repro studies validation language test lint docs benchmark

repro: .venv/.core
	.venv/bin/dvc repro

studies: .venv/.core
	cd studies && python -m stages.groups && dvc repro gradients group
	cd studies && python -m stages.report

validation: .venv/.studies
	cd studies && dvc repro validation && python -m stages.report sensitivity

language: .venv/.llm
	cd studies && dvc repro $(LEGS) && python -m stages.report $(LEGS)

test: .venv/.dev .venv/.torchattacks
	.venv/bin/pytest -n 2

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-logo --no-cache

docs: .venv/.core
	.venv/bin/python -m docs.generate

benchmark: .venv/.dev .venv/.jax .venv/.studies
	.venv/bin/python -m benchmarks

.venv/.core: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -c constraints.txt -e .
	touch $@

.venv/.dev .venv/.jax .venv/.llm .venv/.studies: .venv/.%: .venv/.core
	.venv/bin/pip install -c constraints.txt -e '.[$*]'
	touch $@

# torchattacks pins a `requests` that DVC rejects. The core dependencies cover its imports.
.venv/.torchattacks: .venv/.core
	.venv/bin/pip install -c constraints.txt --no-deps torchattacks
	touch $@
