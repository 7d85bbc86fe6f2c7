"""Keys and bytes, in a folder or an S3 bucket."""

from pathlib import Path

from seedsweep_core.errors import InputError
from seedsweep_core.store.base import Entry, Store, StoreRefusal
from seedsweep_core.store.folder import FolderStore

__all__ = ["Entry", "FolderStore", "Store", "StoreRefusal", "open_store"]


def open_store(location: str | Path, endpoint: str | None = None, untrusted: bool = False) -> Store:
    """A folder, or `s3://bucket/prefix` with the endpoint and credentials that boto3 finds.

    The operator serves many users, so it opens their buckets as `untrusted`. A request that gets
    no answer then fails within 15 s, and one whose answer would fill the memory is refused.
    """
    text = str(location)
    if text.startswith("s3://"):
        from seedsweep_core.store.s3 import S3Store  # boto3 takes 0.2 s to import.

        return S3Store(text, endpoint, untrusted)
    if "://" in text:
        raise InputError(
            f"'{text}' is not a store: give a folder or s3://bucket/prefix, "
            "and set AWS_ENDPOINT_URL for a server other than AWS"
        )
    return FolderStore(Path(text).expanduser())
