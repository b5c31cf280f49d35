"""Files that are not on a disk. MLflow's own code says where an artifact URI leads, as whom, and by which route.

Its client for a server's artifact service retries for minutes, waits without limit for an object store, and in
MLflow 2 misreads a name with `#` or `%`. So those requests are made here, and only the decisions are MLflow's.
"""

import io
import math
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import repeat
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

from ...errors import PermanentError, TemporaryError, TrainerSyncError, brief
from ...privacy import scrub, scrub_url
from ...toolkit.http import Silent, header_failure
from ...toolkit.waiting import TURN_SECONDS, poll, raise_if_stopped, waiting
from . import sdk
from .server.http import ArtifactServer, Connection, ObjectStore, Unsupported
from .server.rest import overlapped
from .store import Artifacts, NotFound

T = TypeVar("T")
_SERVICE = "/api/2.0/mlflow-artifacts"
_MOST_PARTS = 10_000  # of one upload to S3
_BLOCK_BYTES = 2**20


class RemoteArtifacts:
    """Opens the artifact URIs of one tracking store."""

    def __init__(
        self, tracking_uri: str, timeout: Callable[[], float | None], server: Connection | None = None
    ) -> None:
        self._tracking_uri = tracking_uri
        self._timeout = timeout
        self._server = server
        self._connections = {server.uri: server} if server else {}

    def at(self, uri: str) -> Artifacts:
        if uri.startswith("mlflow-artifacts:") and not self._tracking_uri.startswith(("http:", "https:")):
            if self._server and not urlsplit(uri).netloc:  # a plugin's server, whose address only its login has
                return _ServedArtifacts(self._server, urlsplit(uri).path, None)
            raise PermanentError(
                f"The files at {scrub_url(uri)} are kept by a tracking server. Use the server's URL, or add its "
                "--artifacts-destination to the database's, as in sqlite:///mlflow.db?artifacts_destination=mlartifacts"
            )
        repository = self._repository(uri)
        address, is_served, root = sdk.served_address(repository).partition(f"{_SERVICE}/artifacts")
        if not is_served:
            return _RepositoryArtifacts(repository, self._tracking_uri, self._timeout)
        if address not in self._connections:
            self._connections[address] = ArtifactServer(address, self._tracking_uri, self._timeout)
        return _ServedArtifacts(self._connections[address], root, repository)

    def _repository(self, uri: str) -> Any:
        if self._server and uri.startswith("dbfs:/databricks/mlflow-tracking/"):
            return sdk.databricks_repository(uri, self._tracking_uri, self._server.call)
        try:
            return sdk.artifact_repository(uri, self._tracking_uri)
        except (TrainerSyncError, OSError):
            raise
        except Exception as error:
            raise PermanentError(f"MLflow cannot open the files at {scrub_url(uri)}: {scrub(brief(error))}.") from error


class _RepositoryArtifacts(Artifacts):
    """S3, Azure, DBFS and the like, through MLflow's own clients or a plugin's."""

    def __init__(self, repository: Any, tracking_uri: str, timeout: Callable[[], float | None]) -> None:
        self._repository = repository
        self._tracking_uri = tracking_uri
        self._timeout = timeout

    def _call(self, method: Callable[..., T], *arguments: Any, timeout: float | None = None) -> T:
        """Calls the method in a thread that can be left behind, since a cloud's client has waits of its own."""
        shown = scrub_url(self._repository.artifact_uri)
        result = sdk.start(self._tracking_uri, lambda: method(*arguments))

        def is_done() -> bool:
            with suppress(Exception):  # `result` raises it below
                result.exception(TURN_SECONDS)
            return result.done()

        with waiting(shown):
            if not poll(is_done, timeout, repeat(0.0)):
                raise Silent(f"{shown} does not answer. Check its endpoint and login, or give a longer --timeout.")
        error = result.exception()
        if error and (failure := header_failure(error, shown, Connection.header_advice)):
            raise failure from None
        return result.result()

    def _walk(self, folder: str, deep: bool) -> Iterator[tuple[str, int]]:
        # Only a listing has a limit: a transfer shows no progress, so a long one looks like a dead one.
        for entry in self._call(self._repository.list_artifacts, folder or None, timeout=self._timeout()):
            if not entry.is_dir:
                yield entry.path, entry.file_size or 0
            elif deep:
                yield from self._walk(entry.path, deep)

    def sizes(self, folder: str = "", *, deep: bool = True) -> dict[str, int]:
        return dict(self._walk(folder, deep))

    def download(self, path: str, folder: Path) -> Path:
        return Path(self._call(self._repository.download_artifacts, path, str(folder)))

    def upload(self, path: str, local: Path) -> None:
        target = PurePosixPath(path)
        with tempfile.TemporaryDirectory() as folder:  # the repository takes the name from the local file
            named = shutil.copyfile(local, Path(folder, target.name))
            self._call(self._repository.log_artifact, str(named), str(target.parent) if "/" in path else None)


class _ServedArtifacts(Artifacts):
    """Behind a server's artifact service, which passes the bytes on, or signs addresses in its object store."""

    def __init__(self, connection: Connection, root: str, repository: Any) -> None:
        self._connection = connection
        self._root = root.strip("/")
        self._repository = repository

    def _walk(self, folder: str, deep: bool) -> Iterator[tuple[str, int]]:
        listing = self._connection.call("GET", f"{_SERVICE}/artifacts", path=f"{self._root}/{folder}".rstrip("/"))
        for entry in listing.get("files", ()):
            path = folder + entry["path"]
            if not entry.get("is_dir"):
                yield path, int(entry.get("file_size", 0))
            elif deep:
                yield from self._walk(f"{path}/", deep)

    def sizes(self, folder: str = "", *, deep: bool = True) -> dict[str, int]:
        return dict(self._walk(f"{folder}/" if folder else "", deep))

    def _endpoint(self, action: str, path: str) -> str:
        return f"{_SERVICE}/{action}/{quote(f'{self._root}/{path}'.rstrip('/'))}"

    @property
    def _is_presigned_only(self) -> bool:
        return bool(self._connection.server_info().get("artifacts_presigned_only"))

    def _signed_download(self, path: str) -> dict[str, Any] | None:
        """None if the server is to pass the bytes on."""
        info = self._connection.server_info()
        if not (self._is_presigned_only or sdk.prefers_signed_download(self._repository, info)):
            return None
        try:
            return self._connection.call("GET", self._endpoint("presigned", path))
        except (Unsupported, NotFound):
            if self._is_presigned_only:
                raise
            return None

    def download(self, path: str, folder: Path) -> Path:
        from urllib3.exceptions import HTTPError

        signed = self._signed_download(path)
        if signed:
            host: Connection = ObjectStore(signed["url"], self._connection)
            reply = host.send("GET", signed["url"], headers=signed.get("headers"), stream=True)
        else:
            host = self._connection
            reply = host.send("GET", self._endpoint("artifacts", path), stream=True)
        broke_off = TemporaryError(f"The download of {path} from {host.shown} broke off.")
        with reply, (folder / "file").open("wb") as file:
            try:
                # MLflow stores a `.gz` file with that Content-Encoding, and it must not be unpacked.
                for block in reply.raw.stream(_BLOCK_BYTES, decode_content=not signed):
                    raise_if_stopped()
                    file.write(block)
            except HTTPError as error:
                raise broke_off from error
            if signed and signed.get("file_size") is not None and int(signed["file_size"]) != file.tell():
                raise broke_off
        return folder / "file"

    def upload(self, path: str, local: Path) -> None:
        info = self._connection.server_info()
        is_signed = self._is_presigned_only or sdk.prefers_upload_in_parts(self._repository, info, local)
        if is_signed and self._upload_in_parts(path, local):
            return
        with local.open("rb") as file:
            self._connection.send("PUT", self._endpoint("artifacts", path), data=file)

    def _upload_in_parts(self, path: str, local: Path) -> bool:
        """False if the server's store takes no parts."""
        folder, _, name = path.rpartition("/")
        size = local.stat().st_size
        part_bytes = max(sdk.part_bytes(), math.ceil(size / _MOST_PARTS))

        def call(action: str, **body: Any) -> dict[str, Any]:
            return self._connection.call("POST", self._endpoint(f"mpu/{action}", folder), path=name, **body)

        def send(part: dict[str, Any]) -> dict[str, Any]:
            number = int(part["part_number"])
            url = part["url"]
            with local.open("rb") as file:
                file.seek((number - 1) * part_bytes)
                # As a stream, since the time limit would otherwise be for the whole part, however slow the link.
                data = io.BytesIO(file.read(part_bytes)) if size else b""
            reply = ObjectStore(url, self._connection).send("PUT", url, headers=part.get("headers"), data=data)
            return {"part_number": number, "etag": reply.headers.get("ETag", ""), "url": url}

        try:
            upload = call("create", num_parts=max(math.ceil(size / part_bytes), 1))
        except TrainerSyncError as error:
            # Older servers say so only in words, with the status 500.
            takes_no_parts = isinstance(error, Unsupported) or "Multipart upload is not supported" in str(error)
            if takes_no_parts and not self._is_presigned_only:
                return False
            raise
        try:
            call("complete", upload_id=upload.get("upload_id"), parts=overlapped(send, upload["credentials"]))
        except BaseException:
            with suppress(TrainerSyncError):  # the store would keep the parts, and charge for them
                call("abort", upload_id=upload.get("upload_id"))
            raise
        return True
