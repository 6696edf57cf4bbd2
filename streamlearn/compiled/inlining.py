"""Compiling helpers no further than their callers need, which uses private parts of Numba.

Numba optimises each function and makes machine code of it, and does both again within every caller. A helper that is
always inlined needs neither, and they were a third of the time that compiling takes.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _OnlyLinked(JITCodeLibrary):  # type: ignore[misc]
    # Numba would tell the machine code of its Python environment.
    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_functions(self, _: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class HelperCompiler(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        self.state.library = _OnlyLinked(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        return super().define_pipelines()
