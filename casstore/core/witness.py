"""This module exists only so that a `Description` that release 0.1.0 pickled can be loaded."""

from typing import Any

from ..sources.inputs import InputCheck, writes_in
from ..sources.walk import Stamp


class Witness:
    """This is the old name of `InputCheck`. An instance turns into one as it is loaded."""

    __class__: Any

    def __setstate__(self, state: dict[str, Any]) -> None:
        listing, memo = state["_listing"], state["_tree"].memo
        items = [item._replace(stamp=Stamp(*item.stamp)) for item in listing.items]
        writes = writes_in(listing._replace(items=items))
        vars(self).update(
            file=state["_file"], value=state["value"], _memo=memo and tuple(memo), _writes=writes
        )
        self.__class__ = InputCheck
