"""Compiles a kernel's helpers only as far as their callers need them.

numba links every function with all that it calls, optimises the lot and turns it into machine code,
and does so again for each caller. Only the kernel's own copy ever runs. So a helper stops at LLVM's
IR, and is linked when a kernel asks for it, which saves a third of a first start.
"""

from types import SimpleNamespace
from typing import Any

from llvmlite import binding as llvm
from numba.core import codegen, compiler


class _HelperLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    _finalized: bool
    _shared_module: Any

    # numba gives each function's machine code the address of its Python objects. Here is none.
    codegen = SimpleNamespace(set_env=lambda *_: None)

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def finalize(self) -> None:
        self._finalized = True

    def _optimize_functions(self, module: Any) -> None:
        """Only shrink the IR, since it is copied for each kernel and optimised there."""
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_refprune_pass()
        passes.run(module, self._codegen._pass_builder())

    def _get_module_for_linking(self) -> Any:
        if self._shared_module is None:
            self._shared_module = module = self._final_module.clone()
            called = _called_by(self, {})
            # numba's own functions come last, since they are linked only if already in use.
            for each in sorted(called, key=lambda each: not isinstance(each, _HelperLibrary)):
                is_helper = isinstance(each, _HelperLibrary)
                own = each._final_module if is_helper else each._get_module_for_linking()
                module.link_in(own, preserve=True)
            for function in module.functions:
                if not function.is_declaration and function.linkage == llvm.Linkage.external:
                    function.linkage = "linkonce_odr"  # since two helpers may bring the same one
        return self._shared_module


def _called_by(helper: _HelperLibrary, found: dict[Any, None]) -> dict[Any, None]:
    for each in helper._linking_libraries:
        if each not in found:
            found[each] = None
            if isinstance(each, _HelperLibrary):
                _called_by(each, found)
    return found


class HelperCompiler(compiler.Compiler):  # type: ignore[misc]
    """A pipeline for functions that only compiled code calls, and that are not recursive."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _HelperLibrary(self.state.targetctx.codegen(), function.__name__)
        return super().compile_extra(function)
