"""Ray Data on a mirror: workers write and read the blocks, and the driver only names them."""

from .._versions import require

require("ray", extra="ray", at_least="2.61", below="3")

from .caching import cached_dataset  # noqa: E402
from .executing import executor  # noqa: E402
from .reading import read_dataset  # noqa: E402
from .writing import ArtifactDatasink, write_dataset  # noqa: E402

__all__ = ["ArtifactDatasink", "cached_dataset", "executor", "read_dataset", "write_dataset"]
