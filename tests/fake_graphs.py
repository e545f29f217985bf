"""CPU fakes of CUDA graphs and streams.

A capture records each operation with the exact tensors and scalars that it received, and has no
side effects. A replay reruns those operations, and none of the step's Python code. So whatever a
CUDA capture forbids, or would turn into a constant, also fails or gives a wrong result here.
"""

from contextlib import contextmanager, nullcontext
from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

SYNCHRONIZING_OPERATIONS = ("_local_scalar_dense", "nonzero", "lift_fresh", "is_nonzero", "equal")


class FakeGraph(TorchDispatchMode):
    """A replacement for `torch.cuda.CUDAGraph`. It records operations while the mode is active."""

    replay_count = 0
    sync_debug_mode = 0

    def __init__(self):
        super().__init__()
        self.operations = []
        self.undo_log = []  # (tensor, its value before an in-place operation)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        if name in SYNCHRONIZING_OPERATIONS:
            if FakeGraph.sync_debug_mode != "error":
                pytest.fail(f"{name} reached the driver, which aborts a capture uncleanly")
            raise RuntimeError(f"{name} is not permitted when capturing")
        for argument, value in zip(function._schema.arguments, args, strict=False):
            if argument.alias_info and argument.alias_info.is_write:
                self.undo_log += [(tensor, tensor.clone()) for tensor in _list_tensors(value)]
        outputs = function(*args, **kwargs or {})
        self.operations.append((function, (args, kwargs or {}), outputs))
        return outputs

    @torch.no_grad()
    def replay(self):
        FakeGraph.replay_count += 1
        recomputed = {}  # by the id of the output that was captured

        def get_current_tensor(tensor):
            return recomputed.get(id(tensor), tensor)

        for function, inputs, outputs in self.operations:
            args, kwargs = tree_map_only(torch.Tensor, get_current_tensor, inputs)
            results = _list_tensors(function(*args, **kwargs))
            recomputed.update(zip(map(id, _list_tensors(outputs)), results, strict=True))


class StreamRaceDetector(TorchDispatchMode):
    """Fails the test if a stream accesses memory that another wrote since the last synchronize."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.current_stream = None
        self.used_streams = set()
        self.pending_writes = {}  # storage address -> (stream, tensor)
        monkeypatch.setattr(torch.cuda, "Stream", lambda device: object())
        monkeypatch.setattr(torch.cuda, "stream", self.use_stream)
        for module in ("trainer", "backends"):
            target = f"actstress.training.{module}.synchronize_device"
            monkeypatch.setattr(target, self.synchronize_device)

    def synchronize_device(self, device):
        self.pending_writes.clear()

    @contextmanager
    def use_stream(self, stream):
        self.current_stream = stream
        self.used_streams.add(stream)
        yield
        self.current_stream = None

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        for tensor in _list_tensors((args, kwargs)):
            address = tensor.untyped_storage().data_ptr()
            writer_stream, _ = self.pending_writes.get(address, (self.current_stream, None))
            if writer_stream is not self.current_stream:
                pytest.fail(f"{function} races with another stream")
        outputs = function(*args, **kwargs or {})
        if not function.is_view:
            for tensor in _list_tensors(outputs):
                if tensor.numel():
                    # The reference to the tensor prevents reuse of its address.
                    address = tensor.untyped_storage().data_ptr()
                    self.pending_writes[address] = self.current_stream, tensor
        return outputs


def patch_cuda_graphs(monkeypatch):
    """Replace the graph and stream API of `torch.cuda` with the fakes, for one test."""
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: None)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", FakeGraph)
    monkeypatch.setattr(torch.cuda, "graph", _capture_graph)
    monkeypatch.setattr(FakeGraph, "replay_count", 0)
    monkeypatch.setattr(torch.cuda, "get_sync_debug_mode", lambda: FakeGraph.sync_debug_mode)
    set_mode = partial(monkeypatch.setattr, FakeGraph, "sync_debug_mode")
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", set_mode)


@contextmanager
def _capture_graph(graph, stream):
    """Record operations into `graph`, and then undo their in-place writes."""
    with graph:
        yield
    for tensor, previous_value in reversed(graph.undo_log):
        if tensor.shape == previous_value.shape:
            tensor.data.copy_(previous_value)


def _list_tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]
