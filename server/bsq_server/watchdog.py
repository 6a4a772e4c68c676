"""Whether the server is well: its workers answer, and its GPU runs a graph."""

import threading
from concurrent.futures import Future

from bsq_runtime.errors import DeviceError
from bsq_runtime.networks.cuda import prove
from bsq_server.pool import Pool
from bsq_server.process import SUSPECT_AFTER

PROBE_EVERY, PROBE_OVERDUE, GPU_GONE = 4, 30, 120  # in checks


class Watchdog:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._probe: Future[bool] | None = None
        self._age = self._failing = 0

    def check(self) -> str:
        """What is wrong, if anything. A GPU that stays away ends the server: only a restart resets CUDA."""
        for worker in self.pool.workers:
            worker.check()
        self.pool.out_of_order = self._check_gpu() if self.pool.gpu else ""
        if self._failing > GPU_GONE:
            raise DeviceError(self.pool.out_of_order)
        lanes = (self.pool.small, self.pool.door)
        frozen = any(all(w.stalls >= SUSPECT_AFTER for w in lane.workers) for lane in lanes)
        return self.pool.out_of_order or ("its workers do not answer" if frozen else "")

    def _check_gpu(self) -> str:
        self._age += 1
        if self._probe and (self._probe.done() or self._age > PROBE_OVERDUE):
            sound = self._probe.done() and self._probe.result()
            self._failing = 0 if sound else self._failing + 1
        elif self._failing:
            self._failing += 1
        if not self._probe or (self._probe.done() and self._age >= PROBE_EVERY):
            self._age, self._probe = 0, Future()
            threading.Thread(target=self._try_gpu, args=(self._probe,), daemon=True).start()
        return "its GPU does not answer" if self._failing else ""

    def _try_gpu(self, outcome: Future[bool]) -> None:
        assert self.pool.gpu
        try:
            prove(self.pool.gpu, self.pool.catalog.for_proof())
        except Exception:  # ONNX Runtime's own classes have no narrower base
            outcome.set_result(False)
        else:
            outcome.set_result(True)
