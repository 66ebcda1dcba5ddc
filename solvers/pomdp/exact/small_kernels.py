"""Kernels that LLVM optimises for size, so that it neither unrolls nor vectorises their loops.

Where loops are short, or vectorised by hand, such kernels run as fast and compile much sooner.
"""

import gc
from typing import Any

from numba.core.compiler import Compiler
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering

from beliefkit.framework.kernels import kernel


class _LowerForSize(Lower):  # type: ignore[misc]
    def pre_lower(self) -> None:
        super().pre_lower()
        self.function.attributes.add("optsize")


@register_pass(mutates_CFG=True, analysis_only=False)
class _LoweringForSize(NativeLowering):  # type: ignore[misc]
    _name = "lowering_for_size"
    lowering_class = _LowerForSize


class _CompilerForSize(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            (_LoweringForSize if step is NativeLowering else step, description)
            for step, description in pipeline.passes
        ]
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        """Compiling makes so many objects that collecting cycles meanwhile takes a tenth of it."""
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_enabled:
                gc.enable()


_OPTIONS: dict[str, Any] = {
    "pipeline_class": _CompilerForSize,
    "_nrt": False,  # they allocate nothing
    "fastmath": {"contract"},
}

small_kernel = kernel(**_OPTIONS)
# Called only by other kernels.
small_inner_kernel = kernel(**_OPTIONS, no_cpython_wrapper=True, forceinline=True)
# Compiled as part of its caller. A large kernel with one caller is otherwise optimised twice.
inlined = kernel(inline="always")
