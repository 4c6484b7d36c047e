import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from ood_icu.models.cpu import compiler
from ood_icu.models.cpu.compiler import WIDTH, load, sigmoid, store
from ood_icu.models.cpu.matrices import matmul


@given(
    st.integers(1, 27) | st.integers(190, 400),
    st.integers(0, 600),
    st.integers(1, 3),
    st.booleans(),
    st.booleans(),
)
def test_matmul_equals_numpys(rows, depth, vectors, transposed, accumulate):
    rng = np.random.default_rng(0)
    left = rng.standard_normal((rows, depth), "f4")
    right, out = (rng.standard_normal((n, vectors * WIDTH), "f4") for n in (depth, rows))
    expected = left @ right + accumulate * out
    matmul(out, np.asfortranarray(left) if transposed else left, right, accumulate)
    np.testing.assert_allclose(out, expected, atol=2e-4)


def test_sigmoid_is_accurate_and_lets_nan_through():
    @numba.njit
    def apply(x):
        for j in range(0, x.shape[1], WIDTH):
            store(x, 0, j, sigmoid(load(x, 0, j)))
        return x

    x = np.linspace(-30, 30, 6400, dtype="f4")[None]
    x[0, :5] = np.nan, np.inf, -np.inf, 1e30, -1e30
    np.testing.assert_allclose(apply(x.copy()), expit(x.astype(float)), rtol=0, atol=2e-7)


@pytest.mark.slow
@pytest.mark.skipif(WIDTH == 16, reason="this CPU's are narrow, so every other test has them")
def test_kernel_on_a_cpu_with_narrow_vectors():
    generic = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "-avx512f"}
    test = Path(__file__).with_name("test_gru.py")
    command = [sys.executable, "-m", "pytest", "-q", test, "-k", "full_and_short"]
    result = subprocess.run(command, env=generic, capture_output=True, text=True)
    assert "9 passed" in result.stdout, result.stdout


COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from ood_icu.models.triton_recurrence import forward_in_time, launch_options, backward_in_time

for kernel in forward_in_time, backward_in_time:
    for hidden in 32, 128:
        options = launch_options(48, hidden)
        constants = {name: options.pop(name) for name in ("HOURS", "H", "UNITS")}
        kinds = dict.fromkeys(kernel.arg_names, "*fp32") | {"stays": "i32"}
        kinds |= dict.fromkeys(constants, "constexpr")
        source = triton.compiler.ASTSource(kernel, kinds, constants)
        print(triton.compile(source, GPUTarget("cuda", 90, 32), options).metadata.shared)
"""


@pytest.mark.slow
def test_triton_kernels_compile_for_an_h100_within_its_shared_memory(tmp_path):
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    shared = subprocess.check_output([sys.executable, "-c", COMPILE], env=environment).split()
    assert len(shared) == 4
    assert max(map(int, shared)) <= 227 * 1024


def test_each_processor_keeps_its_own_kernels_and_none_land_in_the_package(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler.numba.config, "CACHE_DIR", str(tmp_path))
    here = compiler._cache_folder()
    monkeypatch.setattr(compiler.llvm, "get_host_cpu_name", lambda: "another")
    assert here.parent == tmp_path
    assert compiler._cache_folder() != here

    (tmp_path / "file").touch()
    monkeypatch.setattr(compiler.numba.config, "CACHE_DIR", str(tmp_path / "file"))
    monkeypatch.setattr(compiler, "_CACHE", compiler._cache_folder())
    assert compiler.kernel()(lambda: 0).stats.cache_path is None
