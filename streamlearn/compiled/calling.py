"""Calling a compiled function without Numba's look at the types of its arguments."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from numba import config, typeof

from streamlearn.compiled.tape import RECORDING, Callee

F = TypeVar("F", bound=Callable[..., Any])


def typed_once(dispatcher: F) -> F:
    """For a compiled function whose arguments always have the types that they had in the first call.

    Typing a member's named tuples of arrays on every call costs as much as a dozen records do. A tape can record it.
    """
    entry_point: Any = None
    callee: Any = None

    @wraps(dispatcher, updated=())
    def call(*arguments: Any) -> Any:
        nonlocal entry_point, callee
        if entry_point is None:
            types = tuple(typeof(argument) for argument in arguments)
            compiled = cast(Any, dispatcher).compile(types)
            callee, entry_point = Callee(cast(Any, dispatcher).overloads[types]), compiled
        if config.BOUNDSCHECK and tuple(map(typeof, arguments)) != callee.types:
            raise TypeError(f"{dispatcher.__name__} was called with other types than at first")
        if tape := RECORDING.get():
            tape.add(callee, arguments)
            return 0
        return entry_point(*arguments)

    return cast(F, call)
