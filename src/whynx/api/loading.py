"""Loads a session's model, and applies the options that change it."""

from __future__ import annotations

import onnx_ir as ir

from whynx.api.options import SessionOptions
from whynx.diagnostics.codes.files import MISLEADING_NAME
from whynx.diagnostics.notices import bad_argument, warn
from whynx.formats import LoadedModel, ModelSource, Weight, load_model, save_model

DATA_FOLDER = "session.model_external_initializers_file_folder_path"


def load_with_options(source: ModelSource, options: SessionOptions) -> LoadedModel:
    loaded = load_model(
        source,
        data_folder=options._config.get(DATA_FOLDER),
        data_files=options._external_files,
        data_tensors={name: value.numpy() for name, value in options._external_tensors.items()},
    )
    for warning in loaded.warnings:
        if warning.code != MISLEADING_NAME:  # it harms only other runtimes, so `whynx check` reports it
            warn(warning)
    _replace_initializers(loaded.model.graph, options)
    _fix_sizes(loaded.model.graph, options)
    if options.optimized_model_filepath:
        save_model(loaded.model, options.optimized_model_filepath)
    return loaded


def _replace_initializers(graph: ir.Graph, options: SessionOptions) -> None:
    for name, offer in options._initializers.items():
        value = graph.initializers.get(name)
        if value is None or value.const_value is None:
            continue  # one set of options may serve several models
        old, new = value.const_value, Weight(offer.numpy().copy(), name)
        if (old.dtype, old.shape) != (new.dtype, new.shape):
            raise bad_argument(
                f"initializer '{name}' is {old.dtype.numpy()}{old.shape}, "
                f"but add_initializer gave {new.dtype.numpy()}{new.shape}"
            )
        value.const_value = new


def _fix_sizes(graph: ir.Graph, options: SessionOptions) -> None:
    if not (options._sizes_by_name or options._sizes_by_denotation):
        return
    for value in (*graph.inputs, *graph.outputs):
        if value.shape is None:
            continue
        value.shape = shape = value.shape.copy()
        for axis, dim in enumerate(value.shape):
            denotation = shape.get_denotation(axis) or ""
            size = options._sizes_by_denotation.get(denotation.lower())
            if isinstance(dim, ir.SymbolicDim):
                size = options._sizes_by_name.get(dim.value or "", size)
                if size is not None:
                    shape[axis] = size
            elif size not in (None, dim):
                raise bad_argument(
                    f"axis {axis} of '{value.name}' is fixed at {dim}, but {denotation} is set to {size}"
                )
