import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.kernels.packages import NEG, files, manifest, variant, write
from wgfarm_kernels.errors import PackageError, WgfarmError
from wgfarm_kernels.metadata import refreshed
from wgfarm_kernels.package import Package
from wgfarm_kernels.planner import Planner
from wgfarm_kernels.profile import Profile
from wgfarm_kernels.sources import each_package, library_names, load_packages

posix = pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")


def edited(package_files, name, old, new):
    assert old.encode() in package_files[name]
    return package_files | {name: package_files[name].replace(old.encode(), new.encode())}


def test_a_package_is_found_from_its_root_its_build_folder_or_a_folder_of_packages(tmp_path):
    root = write(tmp_path / "my kernéls" / "a", files() | {"notes.txt": b"", ".hidden.wgsl": b""})
    for path in (root, root / "build/webgpu", root / "build/webgpu/manifest.json", root.parent):
        (loaded,) = load_packages(str(path))
        assert (loaded.files, loaded.warnings) == (files(), [])
    broken = write(root.parent / "b", {"manifest.json": b"{"})
    assert each_package(str(root.parent)) == [str(root), str(broken)]
    with pytest.raises(PackageError, match=r"b.build.webgpu/manifest\.json: line 1"):
        load_packages(str(root.parent))


def test_library_names_work_with_or_without_their_domain(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Gelu").mkdir()
    assert "com.microsoft.Gelu" in library_names()
    assert load_packages("Gelu")[0].revision == load_packages("com.microsoft.Gelu")[0].revision
    for spec in ("", "Gelux", "a/b", "Gelu/ai.onnx.Typo", "a\0b"):
        with pytest.raises(WgfarmError, match=r"is not a folder.*com\.microsoft\.Gelu"):
            load_packages(spec)
    with pytest.raises(WgfarmError, match="holds no package"):
        load_packages(".")


def test_files_as_windows_saves_them_plan_like_clean_ones():
    saved = {name: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n") for name, data in files().items()}
    packages = [
        Package.from_files(each, "pkg") for each in (files(), saved | {"metadata.json": refreshed(saved)})
    ]
    assert len({Planner(p).select(p.cases[0], Profile()).plan.hash for p in packages}) == 1
    assert packages[1].warnings == []
    assert packages[1].files["metadata.json"].startswith(b"\xef\xbb\xbf{\r\n")


@posix
def test_nothing_outside_the_folder_is_read(tmp_path):
    (tmp_path / "secret.wgsl").write_text("secret")
    folder = write(tmp_path / "pkg", files(manifest(variant(shader="../../../secret.wgsl")))) / "build/webgpu"
    (folder / "out").symlink_to(tmp_path)
    (folder / "same.wgsl").symlink_to("neg.wgsl.jinja")
    (loaded,) = load_packages(str(folder))
    assert b"secret" not in loaded.files.values() and loaded.files["same.wgsl"] == NEG.encode()
    assert "missing" in Planner(loaded).select(loaded.cases[0], Profile()).problem

    (folder / "link.wgsl").symlink_to(tmp_path / "secret.wgsl")
    with pytest.raises(PackageError, match=r"link\.wgsl: a link leads outside"):
        load_packages(str(folder))
    (tmp_path / "other").mkdir()
    (tmp_path / "other/build").symlink_to(folder.parent)
    with pytest.raises(PackageError, match="a link leads outside"):
        load_packages(str(tmp_path / "other"))


@posix
def test_a_pipe_or_a_huge_file_is_refused_unread(tmp_path):
    path = write(tmp_path, files()) / "build/webgpu/big.wgsl"
    os.mkfifo(path)
    with pytest.raises(PackageError, match="not a regular file"):
        load_packages(str(tmp_path))
    path.unlink()
    with path.open("wb") as sparse:
        sparse.truncate(1 << 30)
    with pytest.raises(PackageError, match="the limit is"):
        load_packages(str(tmp_path))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"2.1"', '"2.0"', "webgpu.manifestSpec: spec 2.0 is not supported"),
        ('"type": "webgpu"', '"type": "cuda"', "backend.type"),
        ('"sha256"', '"md5"', "digest.algorithm"),
        ('"bench.json"', '"../bench.json"', "without .."),
    ],
)
def test_metadata_that_no_refresh_could_mend_is_refused(old, new, message):
    with pytest.raises(PackageError, match=message):
        Package.from_files(edited(files(), "metadata.json", old, new), "pkg")


@pytest.mark.parametrize(
    ("stale", "warning"),
    [
        (
            edited(files(), "neg.wgsl.jinja", "-x", "- x"),
            "digest.files.neg.wgsl.jinja: the digest does not match",
        ),
        (
            edited(files(), "manifest.json", '"plain"', '"new"'),
            "webgpu.variants.new: does not list neg.wgsl.jinja",
        ),
        (
            edited(files(), "manifest.json", '"plain"', '"new"'),
            "webgpu.variants.plain: the manifest has no such",
        ),
        (edited(files(), "manifest.json", '"Neg"', '"Abs"'), "is not the manifest's op id"),
        (
            edited(files(), "neg.wgsl.jinja", "@c", "{% include 'a.wgsl' %}@c") | {"a.wgsl": b""},
            "a.wgsl is not listed",
        ),
        ({name: data for name, data in files().items() if name != "metadata.json"}, "the file is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_stale_metadata_is_a_warning_that_a_refresh_clears(stale, warning):
    loaded = Package.from_files(stale, "pkg")
    assert any(warning in line for line in loaded.warnings), loaded.warnings
    assert Planner(loaded).select(loaded.cases[0], Profile()).plan
    assert Package.from_files(stale | {"metadata.json": refreshed(stale)}, "pkg").warnings == []


def test_a_refresh_of_published_metadata_touches_only_what_changed(corpus):
    for published in load_packages(str(corpus)):
        before = published.files["metadata.json"]
        assert refreshed(published.files) == before
        after = published.with_manifest(published.files["manifest.json"] + b"\n").files["metadata.json"]
        changed = [
            new for old, new in zip(before.splitlines(), after.splitlines(), strict=True) if old != new
        ]
        assert [b'"manifest.json"' in line for line in changed] == [True]


NEWER = files(manifest(variant("newer")))
BRANCHES = {
    "main": files(),
    "v2": NEWER,
    "tampered": edited(files(), "neg.wgsl.jinja", "-x", "x"),
    "partial": {name: data for name, data in NEWER.items() if name != "neg.wgsl.jinja"},
}
COMMITS = {hashlib.sha1(branch.encode()).hexdigest(): branch for branch in BRANCHES}

LOAD = """
import json, sys
from wgfarm_kernels.errors import WgfarmError
from wgfarm_kernels.sources import load_packages

def outcome(spec):
    try:
        (package,) = load_packages(spec)
        return [package.manifest.variants[0].id, sorted(package.files)]
    except WgfarmError as error:
        return f"{type(error).__name__}: {error}"

print(json.dumps([outcome(spec) for spec in sys.argv[1:]]))
"""


class Hub(BaseHTTPRequestHandler):
    """The Hub's file routes for the kernels `lab/ai.onnx.Neg` and `lab/ai.onnx.Abs`."""

    def do_GET(self):
        self.server.requests.append((self.path, self.headers["User-Agent"]))
        repository, _, rest = self.path.partition("/resolve/")
        revision, _, name = rest.partition("/build/webgpu/")
        branch, body = COMMITS.get(revision, revision), b""
        if repository not in ("/kernels/lab/ai.onnx.Neg", "/kernels/lab/ai.onnx.Abs"):
            headers = {"X-Error-Code": "RepoNotFound"}
        elif branch not in BRANCHES:
            headers = {"X-Error-Code": "RevisionNotFound"}
        elif name not in BRANCHES[branch]:
            headers = {"X-Error-Code": "EntryNotFound"}
        else:
            body = BRANCHES[branch][name]
            commit = hashlib.sha1(branch.encode()).hexdigest()
            headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(body).hexdigest()}"'}
        self.send_response(200 if body else 404)
        for key, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def test_hub_packages_come_from_one_commit_and_must_match_their_digests(tmp_path):
    specs = [f"lab/ai.onnx.Neg{tail}" for tail in ("", "@v2", "@tampered", "@partial", "@v9")]
    specs += ["lab/ai.onnx.Abs", "lab/ai.onnx.Gone"]
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        # huggingface_hub reads its endpoint on import, so it gets a process of its own.
        env = {
            k: v
            for k, v in os.environ.items()
            if not k.startswith(("HF_", "HUGGING")) and "proxy" not in k.lower()
        }
        env |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        done = subprocess.run(
            [sys.executable, "-c", LOAD, *specs], env=env, cwd=tmp_path, capture_output=True
        )
        server.shutdown()
    assert done.returncode == 0, done.stderr.decode()
    assert json.loads(done.stdout) == [
        ["plain", sorted(files())],
        ["newer", sorted(files())],
        f"PackageError: {specs[2]}/metadata.json: digest.files.neg.wgsl.jinja: the digest does not match the file",
        f"PackageError: {specs[3]}/neg.wgsl.jinja: the Hub has no such file",
        "WgfarmError: lab/ai.onnx.Neg has no revision v9 on the Hub",
        "PackageError: lab/ai.onnx.Abs: the repository is not named after its op, ai.onnx.Neg",
        "WgfarmError: lab/ai.onnx.Gone is not a folder, nor a Hub kernel that you can read",
    ]
    for path, agent in server.requests:
        assert path.startswith("/kernels/lab/") and "agent/" not in agent
        assert path.endswith("/metadata.json") or path.split("/")[5] in COMMITS


def test_null_under_a_key_that_the_loader_ignores_is_no_fault():
    given = files()
    metadata = json.loads(given["metadata.json"]) | {"license": None}
    assert Package.from_files(given | {"metadata.json": json.dumps(metadata).encode()}, "pkg").warnings == []
