"""ONNX's backend interface, as `onnx.backend.test` and `onnxruntime.backend` know it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.backend.base

from whynx.api.options import SessionOptions
from whynx.api.session import InferenceSession
from whynx.diagnostics.notices import bad_argument

__all__ = ["Backend", "is_compatible", "prepare", "run", "run_model", "run_node", "supports_device"]

_OPTIONS = {item.name for item in dataclasses.fields(SessionOptions) if item.init}


class BackendRep(onnx.backend.base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        """`inputs` is a mapping, a list in the model's order, or the value of its only input."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [item.name for item in self.session.get_inputs()]
            if len(values) > len(names):
                raise bad_argument(f"{len(values)} values are given for the inputs {names}")
            inputs = dict(zip(names, values))
        return self.session.run(None, inputs)


class Backend(onnx.backend.base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: Any, device: str | None = "CPU", **kwargs: Any) -> bool:
        return cls.supports_device(device or "CPU")

    @classmethod
    def prepare(cls, model: Any, device: str | None = "CPU", **kwargs: Any) -> BackendRep:
        """Keywords that name a field of `SessionOptions` set it."""
        if not cls.is_compatible(model, device):
            raise bad_argument(f"whynx runs on the CPU, not on {device}")
        if isinstance(model, BackendRep):
            return model
        if not isinstance(model, InferenceSession):
            model = InferenceSession(
                model, SessionOptions(**{key: kwargs[key] for key in _OPTIONS & set(kwargs)})
            )
        return BackendRep(model)

    @classmethod
    def run_model(cls, model: Any, inputs: Any, device: str | None = "CPU", **kwargs: Any) -> Any:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Sequence[Any],
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Run one node on tensors, at `opset_version` or the newest opset of its domain."""
        feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs)))
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [
                onnx.helper.make_tensor_value_info(
                    name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
                )
                for name, array in feeds.items()
            ],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        newest = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}
        opsets = {**newest, node.domain: kwargs.get("opset_version", newest.get(node.domain, 1))}
        imports = [onnx.helper.make_opsetid(*opset) for opset in opsets.items()]
        return cls.run_model(onnx.helper.make_model(graph, opset_imports=imports), feeds, device, **kwargs)


prepare = Backend.prepare
run = run_model = Backend.run_model
run_node = Backend.run_node
is_compatible = Backend.is_compatible
supports_device = Backend.supports_device
