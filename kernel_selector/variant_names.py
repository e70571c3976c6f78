"""Translates the variant names in older tuning files. Whoever changes a config's `str` adds a rule here."""

import re

# Only these kernels' configs were renamed. An extension's may use the same words, and must stay as they are.
_RENAMED_KERNELS = {
    "contraction_local",
    "contraction_registers",
    "im2col_gemm",
    "int8_local",
    "int8_registers",
    "matrix_vector",
    "reduction_columns",
    "reduction_group",
    "separable_rows",
    "tensor_warpgroups",
    "tensor_warps",
    "window_rows",
    "winograd",
}
_RULES = {
    r"\bTile\(": "RegisterTile(",
    r"\bStretches\(": "WindowRowsConfig(",
    r"\bTeam\(": "GroupFoldConfig(",
    r"\bColumns\(": "ColumnFoldConfig(",
    r"\bparts=": "splits=",
    r"\bsquads\b": "warpgroups",
    r"\b(\d+) teams\b": r"sliced-K \1",
    r"\b(\d+) parts\b": r"split-K \1",
}


def current_name(name: str) -> str:
    """Today's `str` of the variant that a tuning file calls `name`. A current name is returned as it is."""
    if name.partition(":")[0] in _RENAMED_KERNELS:
        for old, new in _RULES.items():
            name = re.sub(old, new, name)
    return name
