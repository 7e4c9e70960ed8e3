"""Stands in for `torch.compile` in the fuzzer, at a tenth of its cost."""

import operator

import sympy
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode


class _Recorder(TorchDispatchMode):
    """Writes down ops as they run. Their real results serve as the graph's examples."""

    def __init__(self):
        super().__init__()
        self.graph, self.constants, self.nodes = torch.fx.Graph(), {}, {}

    def note(self, node, value):
        node.meta["val"] = value
        if isinstance(value, list | tuple):
            for i, item in enumerate(value):
                self.note(self.graph.call_function(operator.getitem, (node, i)), item)
        elif isinstance(value, torch.Tensor):
            node.meta["val"] = value.detach()  # `matmul` goes on to change the shape in place.
            self.nodes[id(value)] = node, value

    def node_of(self, value):
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in self.nodes:
            name = f"constant{len(self.constants)}"
            self.constants[name] = value
            self.note(self.graph.get_attr(name), value)
        return self.nodes[id(value)][0]

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.lift_fresh.default:
            op = torch.ops.aten.lift_fresh_copy.default
        result = op(*args, **kwargs or {})
        operands = map_aggregate((args, kwargs or {}), self.node_of)
        if torch.Tag.inplace_view in op.tags:
            name, overload = op.__name__.split(".")
            op = getattr(getattr(torch.ops.aten, name.removesuffix("_")), overload)
        self.note(self.graph.call_function(op, *operands), result)
        return result


def _record(function, inputs):
    copies = [x.new_empty_strided(x.shape, x.stride()).copy_(x) for x in inputs]
    recorder = _Recorder()
    for i, x in enumerate(copies):
        recorder.note(recorder.graph.placeholder(f"x{i}"), x)
    with recorder:
        outputs = function(*copies)
    recorder.graph.output([recorder.node_of(output) for output in outputs])
    return torch.fx.GraphModule(recorder.constants, recorder.graph)


def run_by_pytorch(module):
    return lambda inputs: module(*inputs)


def _guards_hold(module, inputs):
    """PyTorch's `eval_guards` lets sizes through that break the guards of such a trace."""
    examples = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
    traced, given = (
        [n for x in tensors for n in (*x.shape, *x.stride())] for tensors in (examples, inputs)
    )
    traced = [n.node.expr if isinstance(n, torch.SymInt) else sympy.Integer(n) for n in traced]
    values = {n: sympy.Integer(v) for n, v in zip(traced, given, strict=True) if n.is_Symbol}
    conditions = [*map(sympy.Eq, traced, given), *(each.expr for each in module.shape_env.guards)]
    return all(condition.xreplace(values) is sympy.true for condition in conditions)


def compile_quickly(function, dynamic, compile_aten):
    """Unless it is dynamic, the result may be called only with the values that it first gets."""
    functional = torch.func.functionalize(function)
    module = run = None

    def call(*inputs):
        nonlocal module, run
        if not dynamic:
            run = compile_aten(_record(functional, inputs))
        elif not module or not _guards_hold(module, inputs):
            module = make_fx(functional, tracing_mode="symbolic")(*inputs)
            run = compile_aten(module)
        return list(run(list(inputs)))

    return call
