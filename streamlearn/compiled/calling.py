"""Calling a compiled function without Numba's look at the types of its arguments."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from numba import typeof

F = TypeVar("F", bound=Callable[..., Any])


def typed_once(dispatcher: F) -> F:
    """For a compiled function whose arguments always have the types that they had in the first call.

    Typing a member's named tuples of arrays on every call costs as much as a dozen records do.
    """
    entry_point = None

    @wraps(dispatcher, updated=())
    def call(*arguments: Any) -> Any:
        nonlocal entry_point
        if entry_point is None:
            entry_point = cast(Any, dispatcher).compile(tuple(typeof(argument) for argument in arguments))
        return entry_point(*arguments)

    return cast(F, call)
