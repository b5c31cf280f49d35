"""Uploads a large file of an artifact in parts, as the SDK does. S3 refuses one request of over 5 GiB.

Parts count for nothing until the upload is completed. So after a fault or a kill, the next try starts a new one.
"""

import base64
import hashlib
import io
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ....errors import PermanentError, TemporaryError
from ....model import Content
from ..assets.base import size_of
from .client import Service, header_lines

FROM_BYTES = 2 * 2**30
PART_BYTES = 100 * 2**20
_MOST_PARTS = 10_000
_BLOCK = 4096
_COMPLETE = """mutation CompleteMultipartUploadArtifact($completeMultipartAction: CompleteMultipartAction!,
        $completedParts: [UploadPartsInput!]!, $artifactID: ID!, $storagePath: String!, $uploadID: String!) {
    completeMultipartUploadArtifact(input: { completeMultipartAction: $completeMultipartAction,
        completedParts: $completedParts, artifactID: $artifactID, storagePath: $storagePath, uploadID: $uploadID }) {
        digest } }"""


def part_size(size: int) -> int:
    blocks = -(-size // (_MOST_PARTS * _BLOCK))
    return max(PART_BYTES, blocks * _BLOCK)


def _parts(content: Content, keep_lease: Callable[[], None]) -> Iterator[bytes]:
    size = part_size(size_of(content))
    with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
        while part := file.read(size):
            keep_lease()
            yield part


def announce(name: str, content: Content, digest: str, keep_lease: Callable[[], None]) -> list[dict[str, Any]]:
    """Each part's number and checksum. The store checks only those, so they are held against the whole file's here."""
    whole = hashlib.md5(usedforsecurity=False)
    parts = []
    for number, part in enumerate(_parts(content, keep_lease), 1):
        whole.update(part)
        parts.append({"partNumber": number, "hexMD5": hashlib.md5(part, usedforsecurity=False).hexdigest()})
    if whole.digest() != base64.b64decode(digest):
        raise TemporaryError(f"{name} has changed while it was being sent. Run the same command again.")
    return parts


def upload(
    service: Service,
    node: Mapping[str, Any],
    content: Content,
    announced: list[dict[str, Any]],
    keep_lease: Callable[[], None],
) -> None:
    """`node` is the service's answer to the announcement."""
    urls = {url["partNumber"]: url["uploadUrl"] for url in node["uploadMultipartUrls"]["uploadUrlParts"]}
    # The other headers are signed for the whole file.
    shared = {key: value for key, value in header_lines(node["uploadHeaders"]).items() if key.lower() == "content-type"}
    completed: list[dict[str, Any]] = []
    try:
        for announcement, part in zip(announced, _parts(content, keep_lease), strict=False):
            number = announcement["partNumber"]
            headers = shared | {"Content-MD5": base64.b64encode(bytes.fromhex(announcement["hexMD5"])).decode()}
            response = service.request("PUT", urls[number], headers=headers, data=part)
            if not (tag := response.headers.get("ETag")):
                raise PermanentError(f"The object store of {service.server} did not acknowledge a part of a file.")
            completed.append({"partNumber": number, "hexMD5": tag})
        if len(completed) < len(announced):
            raise TemporaryError("A file has shrunk while it was being sent. Run the same command again.")
        upload_ids = {
            "artifactID": node["artifact"]["id"],
            "storagePath": node["storagePath"],
            "uploadID": node["uploadMultipartUrls"]["uploadID"],
        }
        service.query(_COMPLETE, upload_ids | {"completeMultipartAction": "Complete", "completedParts": completed})
    except PermanentError as error:
        if not completed:
            raise
        # The addresses have expired, or the upload was completed and the reply lost. A new try gets past both.
        raise TemporaryError(str(error)) from error
