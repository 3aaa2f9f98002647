"""Lets a `Description` that release 0.1.0 pickled be loaded. Nothing else uses this module."""

from typing import Any

from ..sources.inputs import InputCheck, writes_in
from ..sources.walk import Stamp


class Witness:
    """The old name of `InputCheck`, into which an instance turns as it is loaded."""

    __class__: Any

    def __setstate__(self, state: dict[str, Any]) -> None:
        listing, memo = state["_listing"], state["_tree"].memo
        items = [item._replace(stamp=Stamp(*item.stamp)) for item in listing.items]
        writes = writes_in(listing._replace(items=items))
        vars(self).update(
            file=state["_file"], value=state["value"], _memo=memo and tuple(memo), _writes=writes
        )
        self.__class__ = InputCheck
