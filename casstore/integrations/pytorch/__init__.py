"""An artifact's arrays as a PyTorch dataset: mapped and indexed, or streamed."""

from .._versions import require

require("torch", extra="torch", at_least="2.6", below="3")

from .indexed import ArtifactDataset  # noqa: E402
from .streaming import StreamingDataset  # noqa: E402

__all__ = ["ArtifactDataset", "StreamingDataset"]

# Pickles name a class's module, and must load in versions that arrange these files differently.
ArtifactDataset.__module__ = StreamingDataset.__module__ = __name__
