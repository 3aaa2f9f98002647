"""Lists batches. Most functions have none, so this imports nothing heavy."""

from collections.abc import Iterable

from ...core.resolver import Resolver
from ...errors import Unavailable
from ...model.records import is_pin
from ...model.refs import Ref


def batches(resolver: Resolver, names: Iterable[str], *, exact: bool = True) -> list[Ref]:
    """Return the batches of these names, in the order in which they were first committed."""
    found: dict[tuple[str, str], Ref] = {}
    for name in names:
        for repository in resolver.repositories:
            try:
                for ref in repository.refs(name, exact=exact):
                    if is_pin(ref.name):
                        continue
                    if ref.created < found.setdefault(ref.address.identity, ref).created:
                        found[ref.address.identity] = ref
            except Unavailable:
                if not resolver.build_if_unavailable:
                    raise
    return sorted(found.values(), key=lambda ref: (ref.created, ref.key))
