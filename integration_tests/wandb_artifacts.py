"""The artifacts of the W&B stand-in. A method with a capital answers the GraphQL operation of its name.

The steps and fields are those that the SDK's saver and its public API use. What is assumed of the service:
  - an artifact is pending, and has no version, until it is committed. That needs its manifest and all of its files;
  - one with the digest of an earlier version is that version, and stays the first run's;
  - an alias belongs to one version of a collection, and a collection has one type;
  - bytes that it has are not asked for again, and others must have the checksum that was announced;
  - a file that is announced in parts exists once its upload is completed with each part's ETag, which works once.
"""

import base64
import hashlib
import json
import re

from integration_tests.wandb_store import Refusal

MOMENT = "2025-01-01T00:00:00Z"


def page(nodes, variables, size):
    start = int(variables.get("cursor") or variables.get("after") or 0)
    end = min(start + size, len(nodes))
    return {
        "totalCount": len(nodes),
        "edges": [{"cursor": str(at + 1), "node": nodes[at]} for at in range(start, end)],
        "pageInfo": {"__typename": "PageInfo", "endCursor": str(end), "hasNextPage": end < len(nodes)},
    }


def _hex(digest):
    return base64.b64decode(digest).hex()


class Artifact:
    def __init__(self, number, about):
        self.id, self.about = base64.b64encode(f"Artifact:{number}".encode()).decode(), about
        self.home = (about["entityName"], about["projectName"], about["artifactCollectionName"])
        self.run = f"{about['entityName']}/{about['projectName']}/{about.get('runName')}"
        self.state, self.version, self.aliases, self.users, self.manifest = "PENDING", None, [], set(), None
        self.tags = []
        self.manifest_key = f"manifest-{number}"

    def node(self):
        entity, project, name = self.home
        home = {"id": "1", "internalId": "1", "name": project, "entity": {"name": entity}}
        sequence = {"__typename": "ArtifactSequence", "name": name, "project": home}
        aliases = [*self.aliases, f"v{self.version}"]
        return {
            "__typename": "Artifact",
            "id": self.id,
            "state": self.state,
            "versionIndex": self.version,
            "artifactSequence": sequence,
            "artifactType": {"name": self.about["artifactTypeName"]},
            "description": self.about.get("description"),
            "metadata": self.about.get("metadata"),
            "digest": self.about["digest"],
            "digestAlgorithm": self.about.get("digestAlgorithm", "MANIFEST_MD5"),
            "ttlDurationSeconds": -1,
            "ttlIsInherited": True,
            "tags": [{"__typename": "Tag", "id": name, "name": name} for name in self.tags],
            "historyStep": None,
            "commitHash": "0",
            "size": 0,
            "fileCount": len(self.manifest["contents"]) if self.manifest else 0,
            "createdAt": MOMENT,
            "updatedAt": MOMENT,
            "aliases": [
                {"__typename": "ArtifactAlias", "id": it, "alias": it, "artifactCollection": sequence} for it in aliases
            ],
        }


class Artifacts:
    def __init__(self, url):
        self.url, self.all, self.blobs, self._client_ids = url, {}, {}, {}
        self.takes_parts = True
        self.uploads = []  # those in parts

    def versions(self, home):
        return [each for each in self.all.values() if each.home == home and each.state == "COMMITTED"]

    def of_run(self, path, used=False):
        committed = (each for each in self.all.values() if each.state == "COMMITTED")
        return [each.node() for each in committed if (path in each.users if used else each.run == path)]

    def _give_aliases(self, artifact, about):
        aliases = [each["alias"] for each in about.get("aliases") or ()]
        for other in self.versions(artifact.home):
            other.aliases = [alias for alias in other.aliases if alias not in aliases]
        artifact.aliases += aliases

    def transfer(self, method, parts, raw, headers):
        key = parts[1] if parts[0] == "blobs" else parts[-2]
        if parts[0] == "artifactsV2" and "Authorization" not in headers:
            raise Refusal(401, "no login")
        if method != "PUT":
            if key not in self.blobs:
                raise Refusal(404, "no such file")
            return self.blobs[key]
        if "Content-Md5" in (given := {name.title(): value for name, value in headers.items()}):
            if _hex(given["Content-Md5"]) != hashlib.md5(raw).hexdigest():
                raise Refusal(400, "BadDigest")
        elif not key.startswith("manifest"):
            raise Refusal(403, "SignatureDoesNotMatch")
        self.blobs[key] = raw
        return {}

    def FetchArtifactDigestAlgorithm(self, v):
        return {"project": None}

    def ArtifactType(self, v):
        versions = self.versions((v["entity"], v["project"], v["name"].partition(":")[0]))
        return {"project": {"artifact": versions[0].node() if versions else None}}

    def ProjectArtifactCollections(self, v):
        nodes = {}
        for artifact in self.all.values():
            if artifact.home[:2] == (v["entity"], v["project"]):
                nodes[artifact.home] = artifact.node()["artifactSequence"] | {
                    "id": artifact.home[2],
                    "description": None,
                    "createdAt": MOMENT,
                    "updatedAt": MOMENT,
                    "type": {"name": artifact.about["artifactTypeName"]},
                    "tags": {"edges": []},
                }
        return {"project": {"artifactCollections": page(list(nodes.values()), v, 200)}}

    def ProjectArtifacts(self, v):
        versions = page([each.node() for each in self.versions((v["entity"], v["project"], v["collection"]))], v, 200)
        for edge in versions["edges"]:
            edge["version"] = f"v{edge['node']['versionIndex']}"
        collection = {"__typename": "ArtifactSequence", "artifacts": versions}
        return {"project": {"artifactType": {"artifactCollection": collection}}}

    def CreateArtifact(self, v):
        artifact = Artifact(len(self.all) + 1, about := v["input"])
        if not re.fullmatch(r"[A-Za-z0-9_.-]{1,128}", artifact.home[2]):
            raise Refusal(400, "invalid artifact name")
        versions = self.versions(artifact.home)
        if versions and versions[0].about["artifactTypeName"] != about["artifactTypeName"]:
            raise Refusal(400, f"artifact name {artifact.home[2]} already exists with another type")
        if same := next((each for each in versions if each.about["digest"] == about["digest"]), None):
            self._give_aliases(artifact := same, about)
        self.all[artifact.id] = self._client_ids[about["clientID"]] = artifact
        latest = {"latestArtifact": {"id": versions[-1].id} if versions else None}
        return {
            "createArtifact": {"artifact": {"id": artifact.id, "state": artifact.state, "artifactSequence": latest}}
        }

    def CreateArtifactManifest(self, v):
        key = self.all[v["artifactID"]].manifest_key
        upload = {"uploadUrl": f"{self.url}/blobs/{key}", "uploadHeaders": []} if v["includeUpload"] else {}
        return {"createArtifactManifest": {"artifactManifest": {"id": key, "file": {"id": key} | upload}}}

    def _begin_upload(self, key, announced):
        if key in self.blobs or not (announced and self.takes_parts):
            return None
        id, checksums = str(len(self.uploads)), {each["partNumber"]: each["hexMD5"] for each in announced}
        self.uploads.append({"key": key, "checksums": checksums, "parts": {}})
        urls = [{"partNumber": number, "uploadUrl": f"{self.url}/parts/{id}/{number}"} for number in checksums]
        return {"uploadID": id, "uploadUrlParts": urls}

    def _upload(self, id):
        if not (upload := self.uploads[int(id)]):
            raise Refusal(404, "NoSuchUpload")
        return upload

    def take_part(self, id, number, raw, headers):
        upload, given = self._upload(id), {name.title(): value for name, value in headers.items()}
        checksum = upload["checksums"][number]
        is_as_signed = _hex(given.get("Content-Md5", "")) == checksum and "Content-Type" in given
        if "Authorization" in given or not is_as_signed:
            raise Refusal(403, "SignatureDoesNotMatch")
        if hashlib.md5(raw).hexdigest() != checksum:
            raise Refusal(400, "BadDigest")
        upload["parts"][number] = raw
        return {"ETag": f'"{checksum}"'}

    def CompleteMultipartUploadArtifact(self, v):
        upload = self._upload(v["uploadID"])
        listed = [(each["partNumber"], each["hexMD5"]) for each in v["completedParts"]]
        held = [(number, f'"{upload["checksums"][number]}"') for number in sorted(upload["parts"])]
        if listed != held or (v["storagePath"], v["completeMultipartAction"]) != (upload["key"], "Complete"):
            raise Refusal(400, "InvalidPart")
        self.blobs[upload["key"]] = b"".join(upload["parts"][number] for number, _ in listed)
        self.uploads[int(v["uploadID"])] = None
        return {"completeMultipartUploadArtifact": {"digest": upload["key"]}}

    def CreateArtifactFiles(self, v):
        nodes = [
            {
                "storagePath": (key := _hex(file["md5"])),
                "uploadUrl": None if key in self.blobs else f"{self.url}/blobs/{key}",
                "uploadHeaders": [f"Content-MD5:{file['md5']}", "Content-Type:application/octet-stream"],
                "uploadMultipartUrls": self._begin_upload(key, file.get("uploadPartsInput")),
                "artifact": {"id": file["artifactID"]},
            }
            for file in v["input"]["artifactFiles"]
        ]
        return {"createArtifactFiles": {"files": page(nodes, {}, len(nodes))}}

    def CommitArtifact(self, v):
        artifact = self.all[v["artifactID"]]
        manifest = json.loads(self.blobs[artifact.manifest_key])
        entries = sorted(manifest["contents"].items())
        listing = "wandb-artifact-manifest-v1\n" + "".join(f"{path}:{it['digest']}\n" for path, it in entries)
        if any(not it.get("ref") and _hex(it["digest"]) not in self.blobs for _, it in entries):
            raise Refusal(400, "a file of the artifact is missing")
        if hashlib.md5(listing.encode()).hexdigest() != artifact.about["digest"]:
            raise Refusal(400, "the manifest has another digest")
        if artifact.state != "COMMITTED":
            self._give_aliases(artifact, artifact.about)
            artifact.manifest, artifact.version, artifact.state = (
                manifest,
                len(self.versions(artifact.home)),
                "COMMITTED",
            )
        return {"commitArtifact": {"artifact": {"id": artifact.id, "digest": artifact.about["digest"]}}}

    def UseArtifact(self, v):
        about = v.get("input", v)
        self.all[about["artifactID"]].users.add(f"{about['entityName']}/{about['projectName']}/{about['runName']}")
        return {"useArtifact": {"artifact": self.all[about["artifactID"]].node()}}

    def ClientIDMapping(self, v):
        artifact = self._client_ids.get(v["clientID"])
        return {"clientIDMapping": artifact and {"serverID": artifact.id}}

    def ArtifactByID(self, v):
        return {"artifact": self.all[v["id"]].node() if v["id"] in self.all else None}

    def FetchArtifactManifest(self, v):
        url = f"{self.url}/blobs/{self.all[v.get('id') or v['artifact_id']].manifest_key}"
        return {"artifact": {"currentManifest": {"file": {"directUrl": url}}}}

    ArtifactManifest = FetchArtifactManifest

    def _urls(self, artifact, v):
        files = [
            {"__typename": "File", "name": path, "directUrl": f"{self.url}/blobs/{_hex(it['digest'])}"}
            for path, it in artifact.manifest["contents"].items()
            if not it.get("ref")
        ]
        return page(files, v, 5000)

    def GetArtifactMembershipFileUrls(self, v):
        artifact = self.versions((v["entity"], v["project"], v["collection"]))[int(v["alias"][1:])]
        membership = {"artifactMembership": {"files": self._urls(artifact, v)}}
        return {"project": {"artifactCollection": {"__typename": "ArtifactSequence"} | membership}}

    def ArtifactFileURLsByManifestEntries(self, v):
        return {"artifact": {"filesByManifestEntries": self._urls(self.all[v["id"]], {})}}
