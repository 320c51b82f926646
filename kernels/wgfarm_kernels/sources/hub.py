"""Packages from the Hugging Face Hub, by `OWNER/OP_ID` or `OWNER/OP_ID@REVISION`."""

import os
import re
from pathlib import Path

from wgfarm_kernels.errors import PackageError, WgfarmError
from wgfarm_kernels.metadata import METADATA, parse_metadata
from wgfarm_kernels.package import BUILD, Package, PackageFiles

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w-]*(\.[\w-]+)+(@\S+)?", re.ASCII)


def is_hub_id(spec: str) -> bool:
    return bool(_HUB_ID.fullmatch(spec))


def download(spec: str) -> Package:
    """The files that the metadata lists, all from one commit. Anything stale in the metadata is an error."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import huggingface_hub
    from huggingface_hub import constants, errors

    constants.HF_HUB_DISABLE_TELEMETRY = True  # It is read from the environment only on the first import.
    repository, _, asked = spec.partition("@")
    revision = asked or None
    files = PackageFiles(spec)

    def fetch(name: str) -> None:
        nonlocal revision
        path = f"{BUILD}/{name}"
        try:
            found = huggingface_hub.hf_hub_download(
                repository, path, repo_type="kernel", revision=revision, dry_run=True
            )
            files.check_room(name, found.file_size or 0)
            revision = found.commit_hash
            local = huggingface_hub.hf_hub_download(repository, path, repo_type="kernel", revision=revision)
            files.add(name, Path(local))
        except errors.RevisionNotFoundError:
            raise WgfarmError(f"{repository} has no revision {asked or 'main'} on the Hub") from None
        except errors.RepositoryNotFoundError:
            raise WgfarmError(f"{repository} is not a folder, nor a Hub kernel that you can read") from None
        except errors.RemoteEntryNotFoundError:
            raise PackageError(f"{spec}/{name}", "", "the Hub has no such file") from None
        except WgfarmError:
            raise
        except Exception as error:  # The HTTP client, the cache and Xet each have errors of their own.
            raise WgfarmError(
                f"{repository} is not a folder, and the Hub did not supply it: {error}"
            ) from None

    fetch(METADATA)
    for name in parse_metadata(files[METADATA], f"{spec}/{METADATA}").digest.files:
        fetch(name)
    package = Package.from_files(files, spec)
    if package.stale:
        raise package.stale[0]
    if repository.partition("/")[2] != package.name:
        raise PackageError(spec, "", f"the repository is not named after its op, {package.name}")
    return package
