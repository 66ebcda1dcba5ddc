"""numba compilers that keep a user's first run short."""

import gc
from typing import Any

from numba.core.compiler import Compiler
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering


class ForSpeed(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        """Compiling makes so many objects that collecting cycles meanwhile takes a tenth of it."""
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_enabled:
                gc.enable()


class ForSize(ForSpeed):
    """Has LLVM neither unroll nor vectorise loops."""

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            (_LoweringForSize if step is NativeLowering else step, description)
            for step, description in pipeline.passes
        ]
        return [pipeline]


class _LowerForSize(Lower):  # type: ignore[misc]
    def pre_lower(self) -> None:
        super().pre_lower()
        self.function.attributes.add("optsize")


@register_pass(mutates_CFG=True, analysis_only=False)
class _LoweringForSize(NativeLowering):  # type: ignore[misc]
    _name = "lowering_for_size"
    lowering_class = _LowerForSize
