"""torch's view of calls in flight."""

import contextlib
import threading
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from .. import Request

# A tensor that could not be received into, and the contiguous one that stands in for it.
Copies = list[tuple[torch.Tensor, torch.Tensor]]


def copy_back(copies: Copies) -> None:
    for tensor, staged in copies:
        tensor.detach().copy_(staged.view(tensor.shape))


class Work(dist.Work):
    """Requests that make `results` once `copies` have been made."""

    def __init__(self, requests: Sequence[Request[Any]], results: list[torch.Tensor], copies: Copies) -> None:
        super().__init__()
        self._requests, self._results, self._copies = requests, results, copies
        self._copying = threading.Lock()

    def wait(self, timeout: timedelta | None = None) -> bool:
        for request in self._requests:
            # To torch, zero is no limit.
            request.wait(timeout.total_seconds() if timeout else None)
        with self._copying:
            copy_back(self._copies)
            self._copies = []
        return True

    def is_completed(self) -> bool:
        if not all(request.test() for request in self._requests):
            return False
        self.exception()
        return True

    def exception(self) -> Exception | None:
        try:
            if all(request.test() for request in self._requests):
                self.wait()
        except RuntimeError as error:
            return error
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._results

    def get_future(self) -> Any:
        ended = torch.futures.Future()
        # An error that a callback raises reaches torch's C++ too. One given to `set_exception` does not.
        future = ended.then(lambda _: self.result())

        def watch() -> None:
            with contextlib.suppress(RuntimeError):
                self.wait()
            ended.set_result(None)

        if self.is_completed():
            watch()
        else:
            threading.Thread(target=watch, name="selvedge-future", daemon=True).start()
        return future

    def _source_rank(self) -> int:
        return int(self._requests[0].wait().source)
