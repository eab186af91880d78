"""An instruction's name, from the scopes that JAX recorded for it."""

import re

# What JAX itself puts among the user's scopes.
_NO_SCOPE = re.compile(
    r"(p?jit|xla_computation|shard_map)(\(.*\))?|\w+\(\)|.*->.*"
    r"|closed_call|core_call|checkpoint|remat\d*|rematted_computation"
    r"|custom_(jvp|vjp)_call\w*|body_pred|"
)
_CONTROL_FLOW = re.compile(r"while/(body|cond)/|cond/branch_\d+_fun/")
# A transformation wraps the scope that follows it: vmap(jvp(encoder)).
_WRAPPED = re.compile(r"(?:(?:vmap|jvp|transpose)\()+([^()]*)\)+")
_ARGUMENTS = re.compile(r"\[.*", re.DOTALL)  # older releases list them


def _joined(outer_scope: str, scopes: list[str]) -> str:
    """Inside a loop, a name repeats the scopes that the loop's own name has."""
    outer = outer_scope.split("/") if outer_scope else []
    for shared in range(min(len(outer), len(scopes)), 0, -1):
        if outer[-shared:] == scopes[:shared]:
            return "/".join(outer + scopes[shared:])
    return "/".join(outer + scopes)


def split(op_name: str, outer_scope: str) -> tuple[str | None, str]:
    """An instruction's scope, and the name of its JAX primitive.

    In a function that JAX shares among its callers, names start afresh, and go
    under `outer_scope`. The scope is None if such a name has none.
    """
    op_name = op_name.partition(";")[0]  # of the instructions that were merged
    op_name = _CONTROL_FLOW.sub("", _ARGUMENTS.sub("", op_name))
    *parts, primitive = op_name.replace(":", "_").split("/")
    is_whole = bool(parts) and re.match(r"p?jit\(", parts[0]) is not None
    parts = [_WRAPPED.sub(r"\1", part) for part in parts]
    scopes = [part for part in parts if not _NO_SCOPE.fullmatch(part)]
    if is_whole:
        return "/".join(scopes), primitive
    if not scopes:
        return None, primitive
    return _joined(outer_scope, scopes), primitive
