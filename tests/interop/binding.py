"""Calls the header, built as a shared library, with PyTorch's tensors going in and out."""

import re
import subprocess
from pathlib import Path

import cffi
import numpy as np
import torch

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"


def declarations():
    text = (ROOT / "trainkit.h").read_text().split("#endif // TRAINKIT_H")[0]
    text = re.sub(r"#include <.*>", "", text) + "#endif\n"
    command = ["cc", "-E", "-P", "-undef", "-ffreestanding", "-xc", "-"]
    return subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout


ffi = cffi.FFI()
ffi.cdef(declarations())
lib = ffi.dlopen(str(BUILD / "libtrainkit.so"))
NONE = {"slot": 0, "generation": 0}


def shape(dims):
    return {"rank": len(dims), "dims": list(dims)}


def optional(value):
    return {"set": True, "value": value}


def to_c(argument):
    if isinstance(argument, (str, Path)):
        return ffi.new("char[]", str(argument).encode())
    return NONE if argument is None else argument


class Context:
    """`tk.relu(x)` calls tk_relu, passing the context if it takes one and keywords as its desc."""

    def __init__(self, **options):
        self.handle = lib.tk_create([options])
        self.lent = []  # what the library points to, and Python must not collect

    def __getattr__(self, name):
        function = getattr(lib, f"tk_{name}")
        parameters = ffi.typeof(function).args

        def call(*arguments, **desc):
            arguments = [to_c(argument) for argument in arguments]
            if parameters[0] is ffi.typeof("tk_context *"):
                arguments.insert(0, self.handle)
            for i, (argument, kind) in enumerate(zip(arguments, parameters, strict=False)):
                if kind is ffi.typeof("tk_source") and isinstance(argument, ffi.CData):
                    is_path = ffi.typeof(argument).kind == "array"
                    arguments[i] = {"path": argument} if is_path else argument
            if len(arguments) < len(parameters):
                arguments.append([{key: to_c(value) for key, value in desc.items()}])
            result = function(*arguments)
            if name != "destroy" and lib.tk_failed(self.handle):
                message = ffi.string(lib.tk_error(self.handle)).decode(errors="replace")
                lib.tk_clear_error(self.handle)
                raise RuntimeError(message)
            return result

        return call

    def tensor(self, x):
        if x.is_floating_point():
            values = np.ascontiguousarray(x.detach().float().numpy())
            result = self.from_floats(ffi.from_buffer("float[]", values), shape(x.shape))
            return self.require_grad(result) if x.requires_grad else result
        values = np.ascontiguousarray(x.int().numpy())
        return self.from_ints(ffi.from_buffer("int32_t[]", values), shape(x.shape))

    def torch(self, x):
        found = self.shape_of(x)
        is_float = self.dtype_of(x) == lib.TK_DTYPE_F32
        data = ffi.buffer(self.floats(x) if is_float else self.ints(x), 4 * self.numel(x))
        values = np.frombuffer(data, np.float32 if is_float else np.int32).copy()
        return torch.from_numpy(values).reshape(list(found.dims)[: found.rank])

    def dataset(self, inputs, targets):
        """Floats and their labels, one row for each sample."""
        arrays = []
        for x, dtype in ((inputs.float(), lib.TK_DTYPE_F32), (targets.int(), lib.TK_DTYPE_I32)):
            self.lent.append(ffi.from_buffer(x.contiguous().numpy()))
            arrays.append({"data": self.lent[-1], "dtype": dtype, "shape": shape(x.shape[1:])})
        return self.array_dataset(size=len(inputs), arrays=arrays)

    def listen(self, trainer, **functions):
        """Adds a callback whose `on_event` or `on_record` is a Python function, without `user`."""
        types = dict(ffi.typeof("tk_callback_desc").fields)
        desc = {
            name: ffi.callback(types[name].type, lambda state, what, _, f=function: f(state, what))
            for name, function in functions.items()
        }
        self.lent.append(desc)
        self.add_callback(trainer, self.callback_create(**desc))

    def weights(self, module):
        """The module's tensors by name, and whether each is a parameter."""
        found = {}

        @ffi.callback("tk_weight_visitor")
        def visit(_tk, name, weight, is_parameter, _user):
            handle = {"slot": weight.slot, "generation": weight.generation}
            found[ffi.string(name).decode()] = (handle, is_parameter)

        self.visit_weights(module, visit, ffi.NULL)
        return found


def relative_error(ours, theirs):
    """The norm of the difference, as a share of the norm of PyTorch's result."""
    assert ours.shape == theirs.shape
    theirs = theirs.detach().double()
    return ((ours.double() - theirs).norm() / theirs.norm().clamp(min=1e-30)).item()
