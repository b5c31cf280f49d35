"""The service's requests for artifacts, system metrics, console output and the project. The SDK sends each too."""

import base64
import json
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ....errors import PermanentError, TemporaryError
from ..assets.base import Artifact, Member, checksum
from . import multipart
from .client import PAGE, RunPath, Service, header_lines, run_query

_ARTIFACT = """id state versionIndex description metadata artifactType { name }
    aliases { alias artifactCollection { name } } artifactSequence { name project { name entity { name } } }"""
_LISTED = {
    field: run_query(
        name,
        ", $cursor: String",
        f"artifacts: {field}(after: $cursor, first: 100) {{ edges {{ node {{ {_ARTIFACT} }} }} {PAGE} }}",
    )
    for name, field in (("RunOutputArtifacts", "outputArtifacts"), ("RunInputArtifacts", "inputArtifacts"))
}
_BY_ID = f"query ArtifactByID($id: ID!) {{ artifact(id: $id) {{ {_ARTIFACT} }} }}"
_SERVER_ID = "query ClientIDMapping($clientID: ID!) { clientIDMapping(clientID: $clientID) { serverID } }"
_MANIFEST = "query FetchArtifactManifest($id: ID!) { artifact(id: $id) { currentManifest { file { directUrl } } } }"
_CREATE = """mutation CreateArtifact($input: CreateArtifactInput!) {
    createArtifact(input: $input) { artifact { id state artifactSequence { latestArtifact { id } } } } }"""
_NEW_MANIFEST = """mutation CreateArtifactManifest($artifactID: ID!, $baseArtifactID: ID, $name: String!,
        $digest: String!, $entityName: String!, $projectName: String!, $runName: String!,
        $manifestType: ArtifactManifestType!, $includeUpload: Boolean!) {
    createArtifactManifest(input: { artifactID: $artifactID, baseArtifactID: $baseArtifactID, name: $name,
        digest: $digest, entityName: $entityName, projectName: $projectName, runName: $runName, type: $manifestType }) {
        artifactManifest { id file {
            id uploadUrl @include(if: $includeUpload) uploadHeaders @include(if: $includeUpload) } } } }"""
_NEW_FILES = """mutation CreateArtifactFiles($input: CreateArtifactFilesInput!) {
    createArtifactFiles(input: $input) { files { edges { node { uploadUrl uploadHeaders artifact { id }
        storagePath uploadMultipartUrls { uploadID uploadUrlParts { partNumber uploadUrl } } } } } } }"""
_COMMIT = """mutation CommitArtifact($artifactID: ID!) {
    commitArtifact(input: { artifactID: $artifactID }) { artifact { id digest } } }"""
_EVENTS = run_query("RunFullHistory", ", $samples: Int", "events(samples: $samples)")
_LINES = run_query(
    "RunConsoleLogPage",
    ", $cursor: String",
    f"logLines(first: 1000, after: $cursor, useImprovedPagination: true) {{ edges {{ node {{ line }} }} {PAGE} }}",
)
_FILES_A_QUERY = 100


def _member(service: Service, node: Mapping[str, Any], layout: Mapping[str, Any], path: str, entry: Any) -> Member:
    def fetch(folder: Path) -> Path:
        sequence = node["artifactSequence"]
        hex = base64.b64decode(entry["digest"]).hex()
        entity = sequence["project"]["entity"]["name"]
        project = sequence["project"]["name"]
        parts = ["artifacts", entity, hex]
        if layout.get("storageLayout") == "V2":
            region = layout.get("storageRegion") or "default"
            birth = entry.get("birthArtifactID") or ""
            parts = ["artifactsV2", region, entity, project, sequence["name"], birth, hex, path.rpartition("/")[2]]
        local = service.save("".join(f"/{quote(part, safe='')}" for part in parts), folder)
        if not member.is_content(local):
            raise PermanentError(f"The service's copy of {path} is damaged.")
        return local

    ref = entry.get("ref")
    member = Member(entry["digest"], entry.get("size") or 0, None if ref else fetch, ref, entry.get("extra") or {})
    return member


def _artifact(service: Service, node: Mapping[str, Any]) -> Artifact:
    @cache
    def members() -> Mapping[str, Member]:
        try:
            url = service.query(_MANIFEST, {"id": node["id"]})["artifact"]["currentManifest"]["file"]["directUrl"]
            manifest = service.request("GET", url).json()
            layout = manifest.get("storagePolicyConfig") or {}
            return {path: _member(service, node, layout, path, entry) for path, entry in manifest["contents"].items()}
        except (ValueError, TypeError, KeyError) as error:
            raise PermanentError("Its manifest is missing or damaged.") from error

    name = node["artifactSequence"]["name"]
    collections = {(alias["artifactCollection"] or {}).get("name") for alias in node["aliases"]}
    return Artifact(
        name=name,
        type=node["artifactType"]["name"],
        version=f"v{node['versionIndex']}",
        description=node["description"],
        metadata=json.loads(node["metadata"] or "{}") or {},
        # The others are its names in registries.
        aliases=[
            alias["alias"] for alias in node["aliases"] if (alias["artifactCollection"] or {}).get("name") == name
        ],
        links=sorted(collection for collection in collections if collection and collection != name),
        members=members,
    )


def _committed(service: Service, path: RunPath, field: str) -> Iterator[dict[str, Any]]:
    """The run's committed artifacts. Any other has no content: its upload has not ended, or it was deleted."""
    for node in service.nodes(lambda cursor: service.query_run(_LISTED[field], path, cursor=cursor)["artifacts"]):
        if node["state"] == "COMMITTED":
            yield node


def artifacts_of(service: Service, path: RunPath, field: str) -> Iterator[tuple[str, Artifact]]:
    """The artifacts that a run has logged or used, each with its ENTITY/PROJECT."""
    for node in _committed(service, path, field):
        project = node["artifactSequence"]["project"] or {"entity": {"name": ""}, "name": ""}
        yield f"{project['entity']['name']}/{project['name']}", _artifact(service, node)


def logged_ids(service: Service, path: RunPath) -> list[str]:
    return [node["id"] for node in _committed(service, path, "outputArtifacts")]


def server_id(service: Service, client_id: str) -> str | None:
    return (service.query(_SERVER_ID, {"clientID": client_id})["clientIDMapping"] or {}).get("serverID")


def artifact_by_id(service: Service, id: str) -> Artifact | None:
    node = service.query(_BY_ID, {"id": id})["artifact"]
    return _artifact(service, node) if node and node["state"] == "COMMITTED" else None


def _upload_files(
    service: Service, members: Mapping[str, Member], ids: Mapping[str, str], keep_lease: Callable[[], None]
) -> Iterator[tuple[str, str]]:
    """Each file's name, with the artifact that first had its bytes. The service gives no address for those it has."""

    def ask(names: list[str], **more: Any) -> list[dict[str, Any]]:
        specs = [{**ids, "name": name, "md5": members[name].digest, **more} for name in names]
        reply = service.query(_NEW_FILES, {"input": {"artifactFiles": specs, "storageLayout": "V2"}})
        return [edge["node"] for edge in reply["createArtifactFiles"]["files"]["edges"]]

    files = {name: member.fetch for name, member in members.items() if member.fetch}
    large = [name for name in files if members[name].size >= multipart.FROM_BYTES]
    small = (name for name in files if name not in large)
    while batch := list(islice(small, _FILES_A_QUERY)):
        for name, node in zip(batch, ask(batch), strict=True):
            keep_lease()
            if node["uploadUrl"]:
                with tempfile.TemporaryDirectory() as folder:
                    service.put(node["uploadUrl"], files[name](Path(folder)), header_lines(node["uploadHeaders"]))
            yield name, node["artifact"]["id"]
    for name in large:  # one at a time, since the addresses expire
        with tempfile.TemporaryDirectory() as folder:
            content = files[name](Path(folder))
            parts = multipart.announce(name, content, members[name].digest, keep_lease)
            [node] = ask([name], uploadPartsInput=parts)
            if node["uploadUrl"] and node.get("uploadMultipartUrls"):
                multipart.upload(service, node, content, parts, keep_lease)
            elif node["uploadUrl"]:  # not every server's store takes parts
                service.put(node["uploadUrl"], content, header_lines(node["uploadHeaders"]))
        yield name, node["artifact"]["id"]


def log_artifact(service: Service, path: RunPath, artifact: Artifact, keep_lease: Callable[[], None]) -> None:
    """Log an artifact by the SDK's steps. Each can be repeated, and the artifact shows only after the last."""
    run = {"entityName": path.entity, "projectName": path.project, "runName": path.name}
    aliases = dict.fromkeys(["latest", *artifact.aliases])
    fields = run | {
        "artifactTypeName": artifact.type,
        "artifactCollectionName": artifact.name,
        "digest": artifact.digest,
        "digestAlgorithm": "MANIFEST_MD5",
        "enableDigestDeduplication": True,
        "clientID": artifact.client_id,
        "sequenceClientID": artifact.sequence_id,
        "description": artifact.description,
        "metadata": json.dumps(artifact.metadata) if artifact.metadata else None,
        "aliases": [{"artifactCollectionName": artifact.name, "alias": alias} for alias in aliases],
    }
    created = service.query(_CREATE, {"input": fields})["createArtifact"]["artifact"]
    if created["state"] == "COMMITTED":
        return
    ids = {
        "artifactID": created["id"],
        "baseArtifactID": (created["artifactSequence"]["latestArtifact"] or {}).get("id"),
    }

    def manifest(digest: str) -> Any:
        rest = {"name": "wandb_manifest.json", "manifestType": "FULL", "digest": digest, "includeUpload": bool(digest)}
        return service.query(_NEW_MANIFEST, run | ids | rest)["createArtifactManifest"]["artifactManifest"]

    members = artifact.members()
    shared = {"artifactID": created["id"], "artifactManifestID": manifest("")["id"]}
    contents: dict[str, dict[str, Any]] = {
        name: {"digest": member.digest, "size": member.size}
        | ({"ref": member.ref, "extra": member.extra} if member.ref else {})
        for name, member in members.items()
    }
    for name, birth in _upload_files(service, members, shared, keep_lease):
        contents[name]["birthArtifactID"] = birth
    policy = {"storagePolicy": "wandb-storage-policy-v1", "storagePolicyConfig": {"storageLayout": "V2"}}
    text = json.dumps({"version": 1, **policy, "contents": contents}).encode()
    file = manifest(checksum(text))["file"]
    service.put(file["uploadUrl"], text, header_lines(file["uploadHeaders"]))
    if not service.query(_COMMIT, {"artifactID": created["id"]})["commitArtifact"]:
        raise TemporaryError(f"{service.server} did not commit the artifact {artifact.name}. Push again.")


def events(service: Service, path: RunPath, count: int) -> list[dict[str, Any]]:
    return [json.loads(line, strict=False) for line in service.query_run(_EVENTS, path, samples=count)["events"] or ()]


def console(service: Service, path: RunPath, folder: Path) -> Path:
    nodes = service.nodes(lambda cursor: service.query_run(_LINES, path, cursor=cursor)["logLines"])
    with (target := folder / "output").open("wb") as file:
        file.writelines((node["line"] or "").removesuffix("\n").encode(errors="replace") + b"\n" for node in nodes)
    return target
