from importlib import import_module
from types import SimpleNamespace

import torch

from support import ROOT, invoke, photo, ticking


def test_the_proof_runs_on_the_cpu(monkeypatch, capsys):
    """With a small photograph, a ViT without layers, and no second run of the GPU's tests."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    proof = import_module("prove_gpu")

    def run(line, **_):
        done = invoke(line[0].name, *line[1:])
        assert done.returncode == 0, done.stderr

    monkeypatch.setattr("sys.argv", ["prove_gpu.py", "--device=cpu", "--seconds=2"])
    monkeypatch.setattr(proof, "tests", lambda _: ("tests", "left out"))
    monkeypatch.setattr(proof, "subprocess", SimpleNamespace(run=run))
    monkeypatch.setattr(proof.gpu, "samples", lambda: [photo(256, 256)])
    monkeypatch.setattr(torch.nn, "TransformerEncoderLayer", torch.nn.Identity)
    with ticking("bsq_train.training.trainer"):
        proof.main()
    report = capsys.readouterr().out
    assert report.count("| 0.000% |") == report.count(" a second |") == 2
    assert "x as fast" in report and "| 2 steps |" in report
