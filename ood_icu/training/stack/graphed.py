"""An autograd stack whose step is captured once as a CUDA graph, and then replayed."""

import torch
from torch import Tensor

from ood_icu.training.stack.autograd import AutogradStack

WARM_UP_STEPS = 3


class GraphedStack(AutogradStack):
    """A graph fixes shapes, so it is captured again whenever a model drops out."""

    arguments: tuple[Tensor, ...] = ()

    def step(self, models: Tensor, rows: Tensor, environments: Tensor, labels: Tensor) -> Tensor:
        given = (models, rows, environments, labels)
        if [tensor.shape for tensor in given] != [tensor.shape for tensor in self.arguments]:
            self._capture(given)
        for fixed, tensor in zip(self.arguments, given, strict=True):
            fixed.copy_(tensor)
        self.graph.replay()
        return self.losses

    def _capture(self, given: tuple[Tensor, ...]) -> None:
        self.arguments = tuple(tensor.clone() for tensor in given)
        self.arguments[1].fill_(-1)  # with no stays, every model sits the warm-up out
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(WARM_UP_STEPS):
                super().step(*self.arguments)
        torch.cuda.current_stream().wait_stream(side)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.losses = super().step(*self.arguments)
