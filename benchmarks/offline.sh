#!/usr/bin/env bash
# Builds, tests and benchmarks dyood on a GPU machine that has torch, NumPy and nvcc but no network.
#
#   benchmarks/offline.sh fetch [PYTHON_VERSION]    on a machine with a network: put the other wheels in local/wheels
#   benchmarks/offline.sh [STAGE...]                on the GPU machine; the stages are build, test, sanitize and bench
#
# Results go to $OUT, or to local/benchmarks.
set -euo pipefail
cd "$(dirname "$0")/.."
out=${OUT:-local/benchmarks}
export PYTHONPATH=$PWD/local/site PATH=$PWD/local/site/bin:$PATH

# What the operator and training tests and the benchmarks need. Delete any wheel that the GPU machine has already.
wheels=(setuptools pybind11 cmake ninja scipy duckdb safetensors typer rich psutil matplotlib jinja2 tabulate pytest pytest-benchmark hypothesis)

fetch() {
  pip download --only-binary=:all: --python-version "${1:-3.12}" --dest local/wheels "${wheels[@]}"
  rm -f local/wheels/numpy-*
}

build() {
  if compgen -G "local/wheels/*.whl" >/dev/null; then
    python3 -m pip install --no-index --no-deps --upgrade --target local/site local/wheels/*.whl
  fi
  DYOOD_CUDA_ARCHITECTURES=${DYOOD_CUDA_ARCHITECTURES:-native} \
    python3 -m pip install --no-index --no-deps --no-build-isolation --upgrade --target local/site .
  python3 -P -m dyood --version
}

test() { python3 -P -m pytest -q tests/ops tests/nn tests/methods tests/training/test_trainer.py -k "cuda or capture"; }

# The tools slow every launch, so this is each kernel's block shapes once, on small inputs.
sanitize() {
  local short="head_shapes and dtype1 or narrow_numbers and dtype0 or block_shape or test_feed_forward and 1003"
  short+=" or test_links and 37-5 or test_matches_the_reference and dtype1"
  short+=" or dtype0 and (test_pair_decoder or test_fold or test_time_bias or test_group_variance or test_latest_rows)"
  for tool in memcheck racecheck; do
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool "$tool" --kernel-name kns=dyood --error-exitcode 1 \
      python3 -P -m pytest -q tests/ops -k "cuda and ($short)"
  done
}

bench() { python3 benchmarks/host_time.py && python3 benchmarks/run.py "$out"; }

if [ "${1:-}" = fetch ]; then
  fetch "${2:-}"
else
  for stage in ${*:-build test sanitize bench}; do "$stage"; done
fi
