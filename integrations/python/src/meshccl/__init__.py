"""Collective communication for directly cabled clusters.

with meshccl.Communicator.from_env() as world:
    world.all_reduce(array)
"""

from pathlib import Path

from . import _core
from ._calls import Calls, Request, view
from ._communicator import Communicator, Explanation, Link, Store, unique_id
from ._errors import Error, InvalidArgumentError, InvalidUsageError, RemoteError, TimedOutError
from ._streams import StreamCalls

__all__ = [
    "Calls",
    "Communicator",
    "Error",
    "Explanation",
    "InvalidArgumentError",
    "InvalidUsageError",
    "Link",
    "RemoteError",
    "Request",
    "Store",
    "StreamCalls",
    "TimedOutError",
    "library_dir",
    "unique_id",
    "view",
]
__version__: str = _core.version()


def library_dir() -> Path:
    """The folder that holds this package's libmeshccl and the NCCL plugin."""
    return Path(_core.__file__).parent / "lib"
