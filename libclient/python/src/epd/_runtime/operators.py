"""Makes the package's calls into torch operators, so that a traced graph has each exchange.

Tracing records operators only, and kernels are launched through ctypes, which it cannot see. So a
call has two ways to its kernel, a Python function:

    eager    call ---------------------------------------> kernel(owner, *arguments)
    traced   call --> torch.ops.epd.NAME(key, *arguments) --^

An eager call leaves out torch's dispatcher, which takes as long as a launch. An operator can take
no Python object, so it gets the key of its owner: a job, a MoE, an overlap or a process group.

All ranks must make the same exchanges in the same order, whatever else their graphs hold:

- Each operator has an ordered effect. torch chains those by a token, and so neither removes,
  merges nor reorders them. Inductor's scheduler needs more; see `_lowering_in_order`.
- Each is tagged as random. torch otherwise runs an operator while it traces, if all its inputs are
  constants.
- None is recomputed in a compiled backward pass; see `_keep_outputs`.
- A fake kernel gets no owner, and takes its sizes from the arguments. torch caches compiled graphs
  on disk by their arguments, and another process has other objects under the same keys.
"""

import errno
import itertools
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

import torch
import torch.distributed as dist
import torch.utils.checkpoint
from torch.autograd.function import once_differentiable
from torch.compiler import is_dynamo_compiling

from .._base import checks
from ..errors import Error
from .tracing import opaque, refuse_tracing

_Code = TypeVar("_Code", bound=Callable[..., Any])
_Keyed = TypeVar("_Keyed", bound="Keyed")

# The oldest torch that has the operators.
LEAST_TORCH = "2.10"
HAS_OPERATORS = torch.torch_version.TorchVersion(torch.__version__) >= LEAST_TORCH
_ORDERED: Any = cast(Any, torch.library).EffectType.ORDERED if HAS_OPERATORS else None

_library = torch.library.Library("epd", "DEF")
_owners: weakref.WeakValueDictionary[str, "Keyed"] = weakref.WeakValueDictionary()
_numbers = itertools.count()

_dispatch_modes = torch._C._len_torch_dispatch_stack
_function_modes = torch._C._len_torch_function_stack
_is_jit_tracing = torch._C._is_tracing
_has_key = torch._C._dispatch_tls_is_dispatch_key_included
_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch


class Keyed:
    """An object that all ranks have made together. Operators find it by its `key`.

    One rank alone cannot make another, so a copy is the object itself.
    """

    def __init__(self) -> None:
        self.key = f"epd{next(_numbers)}"
        _owners[self.key] = self

    def __copy__(self: _Keyed) -> _Keyed:
        return self

    def __deepcopy__(self: _Keyed, _: object) -> _Keyed:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "epd's jobs, MoEs and overlaps belong to their process, and cannot be pickled; save a "
            "model's state_dict()"
        )


Owner = Keyed | dist.ProcessGroup


def _key_of(owner: Owner) -> str:
    return owner.key if isinstance(owner, Keyed) else owner.group_name


def _owner_of(key: str) -> Owner:
    if not key.startswith("epd"):
        return torch._C._distributed_c10d._resolve_process_group(cast(Any, key))
    try:
        return _owners[key]
    except KeyError:
        raise Error(
            f"this process has no job, MoE or overlap with the key {key!r}; keep the object for "
            "as long as its graphs run",
            -errno.EINVAL,
        ) from None


def traceable(code: _Code) -> _Code:
    """Marks calls that have operators. Where torch is too old for those, each is a graph break."""
    return code if HAS_OPERATORS else opaque(code)


def is_traced() -> bool:
    """Whether calls must be operators: under dynamo, or a mode that sees every operator.

    make_fx, export, fake tensors and selective checkpointing are such modes.
    """
    if is_dynamo_compiling():
        return True
    if _is_jit_tracing():  # whose passes know no effects
        refuse_tracing("epd", "use torch.compile or torch.export")
    if not _dispatch_modes() and not (_function_modes() and _has_key(_PRE_DISPATCH)):
        return False
    if not HAS_OPERATORS:
        refuse_tracing("epd", f"its operators need torch {LEAST_TORCH} or later")
    return HAS_OPERATORS


def _lowering_in_order(lowering: Any, overload: Any) -> Callable[..., Any]:
    """Returns inductor's usual lowering of an operator, with a dependency on the previous effect.

    Inductor drops the tokens. It records that dependency in their place, but under the buffer's
    name, and its scheduler looks under the operation's (torch 2.10 to 2.13). So it reorders
    exchanges to save memory, and differently on ranks whose graphs differ.
    """
    fallback = lowering.fallback_handler(overload, add_to_fallback_set=False)

    def lower(*arguments: object) -> Any:
        graph = lowering.V.graph
        previous = graph.effectful_ops.get(_ORDERED)
        first = len(graph.operations)
        output = fallback(*arguments)
        for operation in graph.operations[first:] if previous else ():
            graph.additional_star_deps[operation.get_operation_name()].add(previous.get_name())
        return output

    return lower


def _keep_outputs(nodes: Iterable[Any]) -> None:
    """Has a compiled backward pass keep the outputs of the operator that these nodes record.

    To save memory, torch's partitioner would otherwise repeat the exchange in the backward graph:
    outside the chain of tokens, and only on ranks whose shapes make that worth it.
    """
    for node in nodes:
        if node.target is torch.ops.higher_order.with_effects:
            if torch._functorch.config.activation_memory_budget == 0:  # which ignores the marks
                raise NotImplementedError(
                    "activation_memory_budget is 0, so the backward pass would repeat epd's "
                    "exchanges; it must be above 0"
                )
            for each in (node, *node.users):
                each.meta["recompute"] = torch.utils.checkpoint.CheckpointPolicy.MUST_SAVE


def _in_memory(grad: torch.Tensor | None) -> torch.Tensor | None:
    """Autograd passes zeros that have no memory, and views whose sign is only a flag."""
    if grad is not None and (grad._is_zerotensor() or grad.is_conj() or grad.is_neg()):
        return grad.clone()
    return grad


class Gradient(NamedTuple):
    """A kernel's autograd formula. `ctx.owner` is set for both functions.

    `save(ctx, inputs, output)` gets the inputs after the owner. `backward(ctx, *grads)` returns
    the gradients of the first of those, and the rest get none.
    """

    save: Callable[[Any, tuple[Any, ...], Any], None]
    backward: Callable[..., tuple[torch.Tensor | None, ...]]

    def around(self, name: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
        """Returns the kernel as an autograd function."""
        save, gradients = self

        def forward(ctx: Any, owner: Owner, *inputs: object) -> object:
            output = kernel(owner, *inputs)
            ctx.owner = owner
            save(ctx, inputs, output)
            return output

        @once_differentiable
        def backward(ctx: Any, *grads: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
            first = gradients(ctx, *map(_in_memory, grads))
            return None, *first, *[None] * (len(ctx.needs_input_grad) - 1 - len(first))

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        function: Any = type(name, (torch.autograd.Function,), methods)
        return cast(Callable[..., Any], function.apply)


class Operator:
    """torch.ops.epd.NAME. The first argument in `schema` is the owner's key.

    The kernel's outputs must be new tensors, with the shapes and strides that `fake` gives. The
    operator passes each tensor through `prepare`, for a kernel that does not take any strides.
    """

    def __init__(
        self,
        schema: str,
        kernel: Callable[..., Any],
        fake: Callable[..., Any],
        gradient: Gradient | None = None,
        prepare: Callable[[torch.Tensor], torch.Tensor] = lambda tensor: tensor,
    ) -> None:
        name = schema.partition("(")[0]
        self._kernel, self._fake, self._prepare = kernel, fake, prepare
        self._eager = gradient.around(name, kernel) if gradient else kernel
        self._differentiable = gradient and gradient.around(name, self._below_autograd)
        if not HAS_OPERATORS:
            return
        _library.define(schema, tags=[torch.Tag.nondeterministic_seeded])
        self._overload = overload = getattr(torch.ops.epd, name).default
        self._names = tuple(argument.name for argument in overload._schema.arguments[1:])
        _library.impl(name, self._run, "CompositeExplicitAutograd")
        _library.impl(name, self._autograd, "Autograd")
        torch.library.register_fake(overload, self._run_fake, lib=_library)
        torch.library._register_effectful_op(overload, _ORDERED, lib=_library)

    def __call__(self, owner: Owner, *arguments: object) -> Any:
        if not is_traced():
            return self._eager(owner, *arguments)
        for name, argument in zip(self._names, arguments, strict=True):
            checks.is_local(name, argument)
        return self._overload(_key_of(owner), *arguments)

    def _autograd(self, key: str, *arguments: object) -> Any:
        if (
            self._differentiable
            and torch.is_grad_enabled()
            and torch._C._any_requires_grad(*arguments)
        ):
            return self._differentiable(_owner_of(key), *arguments)
        return self._below_autograd(key, *arguments)

    def _below_autograd(self, owner: Owner | str, *arguments: object) -> Any:
        recorder: Any = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)
        is_forward = recorder is not None and torch._C._current_graph_task_id() < 0
        nodes = recorder.tracer.graph.nodes if is_forward else ()
        earlier = len(nodes)
        with torch._C._AutoDispatchBelowAutograd():
            output = self._overload(owner if isinstance(owner, str) else _key_of(owner), *arguments)
        if is_forward:
            _keep_outputs(itertools.islice(reversed(nodes), len(nodes) - earlier))
        return output

    def _run_fake(self, _key: str, *arguments: object) -> Any:
        # Inductor takes seconds to import. Once it is in use, it runs this before it lowers.
        lowering = sys.modules.get("torch._inductor.lowering")
        if lowering and self._overload not in lowering.lowerings:
            lowering.lowerings[self._overload] = _lowering_in_order(lowering, self._overload)
        return self._fake(*arguments)

    def _run(self, key: str, *arguments: object) -> Any:
        prepare = self._prepare
        return self._kernel(
            _owner_of(key),
            *[prepare(each) if isinstance(each, torch.Tensor) else each for each in arguments],
        )
