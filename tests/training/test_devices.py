import subprocess
import sys
from pathlib import Path

import pytest
import torch

from dyood.ops import native


@pytest.mark.skipif(torch.cuda.is_available(), reason="the other tests use the real GPU")
@pytest.mark.skipif(native.EMULATED_GPU not in native.CPU_BACKENDS, reason="needs the emulator")
def test_on_a_mock_gpu():
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", str(Path(__file__).with_name("on_mock_gpu.py"))]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
