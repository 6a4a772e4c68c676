import subprocess
import sys

from support import ROOT


def test_the_proof_runs_on_the_cpu():
    line = [sys.executable, ROOT / "benchmarks/prove_gpu.py", "--device=cpu", "--seconds=2"]
    report = subprocess.check_output(line, text=True)
    assert " passed" in report and "| 0.000% |" in report and " steps |" in report
