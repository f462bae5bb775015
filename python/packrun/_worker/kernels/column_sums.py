"""The blocks of a small sum down columns, such as batch norm takes over a table.

Inductor spreads one over the whole GPU, two columns to a block, which is soonest for a job alone.
Packed jobs gain more if a few blocks each read their columns whole, and once.
"""

from typing import Any

from torch._inductor.choices import InductorChoices
from torch._inductor.codegen.triton import FixedTritonConfig
from torch._inductor.runtime.hints import ReductionHint
from torch._inductor.virtualized import V

_MOST_ROWS = 512
_MOST_NUMBERS = 1 << 17
_BLOCK = {"XBLOCK": 8, "num_warps": 4}  # as many columns of float32 as one read from memory brings


def _is_small(rows: int, columns: int) -> bool:
    return rows <= _MOST_ROWS and columns >= _BLOCK["XBLOCK"] and rows * columns <= _MOST_NUMBERS


class _Choices(InductorChoices):
    @staticmethod
    def reduction_split_factor(
        device: Any, reduction_numel_hint: int, numel_hint: int, inner_reduction: bool
    ) -> int:
        if not inner_reduction and _is_small(reduction_numel_hint, numel_hint):
            return 1
        return InductorChoices.reduction_split_factor(
            device, reduction_numel_hint, numel_hint, inner_reduction
        )

    def triton_kernel_kwargs(
        self, kernel_cls: Any, features: Any, groups: Any, kernel_kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        rows, columns = features.reduction_numel, features.numel
        suits = (
            features.get_reduction_hint() == ReductionHint.OUTER
            and len(groups[0]) == 2
            and not any(key.startswith("override_") for key in kernel_kwargs)  # as a scan has
            and rows.is_Integer
            and columns.is_Integer
            and _is_small(int(rows), int(columns))
        )
        whole = {"fixed_config": FixedTritonConfig(_BLOCK), "override_persistent_reduction": True}
        return kernel_kwargs | whole if suits else kernel_kwargs


def in_few_blocks() -> Any:
    return V.set_choices_handler(_Choices())
