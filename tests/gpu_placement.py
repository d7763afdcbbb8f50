"""Where a traced graph's tensors would lie on a GPU, from the kernels that this TensorFlow registers."""

import collections
import ctypes
import functools
from pathlib import Path

import tensorflow as tf
from tensorflow.core.framework import kernel_def_pb2, op_def_pb2

HOST, DEVICE, ANYWHERE = "host", "device", "a constant"
CALLS = ("PartitionedCall", "StatefulPartitionedCall")


class Buffer(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("length", ctypes.c_size_t))


@functools.cache
def gpu_kernels():
    """From TensorFlow's C API. Empty where it was built without CUDA."""
    if not tf.test.is_built_with_cuda():
        return {}
    library = ctypes.CDLL(str(next(Path(tf.sysconfig.get_lib()).glob("libtensorflow_cc.so*"))))
    library.TF_NewStatus.restype = ctypes.c_void_p
    library.TF_GetAllRegisteredKernels.restype = ctypes.POINTER(Buffer)
    buffer = library.TF_GetAllRegisteredKernels(ctypes.c_void_p(library.TF_NewStatus())).contents
    kernels = collections.defaultdict(list)
    for kernel in kernel_def_pb2.KernelList.FromString(ctypes.string_at(buffer.data, buffer.length)).kernel:
        if kernel.device_type in ("GPU", "DEFAULT") and not kernel.label:
            kernels[kernel.op].append(kernel)
    return {
        op: sorted(found, key=lambda each: (each.device_type != "GPU", -each.priority)) for op, found in kernels.items()
    }


def kernel_for(operation):
    attributes = operation.node_def.attr

    def allows(constraint):
        value = attributes[constraint.name]
        return set(value.list.type or [value.type]) <= set(constraint.allowed_values.list.type)

    return next((each for each in gpu_kernels().get(operation.type, ()) if all(map(allows, each.constraint))), None)


def memories(operation, arguments: "list[op_def_pb2.OpDef.ArgDef]", kernel):
    attributes, found = operation.node_def.attr, []
    for argument in arguments:
        count = attributes[argument.number_attr].i if argument.number_attr else 1
        count = len(attributes[argument.type_list_attr].list.type) if argument.type_list_attr else count
        found += [HOST if kernel is None or argument.name in kernel.host_memory_arg else DEVICE] * count
    return found


def at_a_boundary(tensor):
    """Where a function takes and gives a tensor."""
    return HOST if tensor.dtype in (tf.int32, tf.resource) else DEVICE


class Placement:
    """`copies` counts those from the GPU to the host by their reader, and `on_cpu` operations with no GPU kernel."""

    def __init__(self, *graphs):
        self.copies, self.on_cpu = collections.Counter(), collections.Counter()
        for graph in graphs:
            self.walk(graph, [at_a_boundary(each) for each in graph.inputs])

    def walk(self, graph, inputs):
        where = {tensor.ref(): memory for tensor, memory in zip(graph.inputs, inputs, strict=True)}
        copied = set()

        def read(tensor, memory, reader):
            if memory == HOST and where[tensor.ref()] == DEVICE and tensor.ref() not in copied:
                copied.add(tensor.ref())
                self.copies[f"{reader.type} of {tensor.name}"] += 1

        for operation in needed(graph):
            given = [where[each.ref()] for each in operation.inputs]
            if operation.type == "Placeholder":
                continue
            if set(given) <= {ANYWHERE} and not operation.op_def.is_stateful:
                wanted, made = given, [ANYWHERE] * len(operation.outputs)
            elif operation.type in CALLS:
                wanted, made = self.call(operation, given)
            elif operation.type in ("Identity", "IdentityN", "StopGradient", "EnsureShape"):  # They are optimised away.
                wanted = made = given
            else:
                assert "While" not in operation.type and "If" not in operation.type, operation.name
                kernel = kernel_for(operation)
                self.on_cpu[operation.type] += kernel is None and DEVICE in given
                wanted, made = (
                    memories(operation, each, kernel)
                    for each in (operation.op_def.input_arg, operation.op_def.output_arg)
                )
            for tensor, memory in zip(operation.inputs, wanted, strict=True):
                read(tensor, memory, operation)
            where |= {tensor.ref(): memory for tensor, memory in zip(operation.outputs, made, strict=True)}
        return [where[each.ref()] for each in graph.outputs]

    def call(self, operation, given):
        function = operation.graph._get_function(operation.get_attr("f").name)
        attributes = function.cached_definition.attr
        if "_noinline" not in attributes and "_XlaMustCompile" not in attributes:
            return given, self.walk(function.graph, given)
        wanted, made = ([at_a_boundary(each) for each in ends] for ends in (operation.inputs, operation.outputs))
        if "_XlaMustCompile" not in attributes:
            returned = self.walk(function.graph, wanted)
            self.copies["a function's result"] += sum(
                pair == (DEVICE, HOST) for pair in zip(returned, made, strict=True)
            )
        return wanted, made


def needed(graph):
    wanted = {each.op for each in graph.outputs} | set(graph.control_outputs)
    for operation in reversed(graph.get_operations()):
        if operation in wanted:
            wanted.update([each.op for each in operation.inputs], operation.control_inputs)
    return [operation for operation in graph.get_operations() if operation in wanted]
