import base64
import codecs
import hashlib
import io
import json
import subprocess
import zipfile
from pathlib import Path

import pytest

from tests.farm.synthetic import Lab, device, flat_case, flat_package, variant
from wgfarm.export import PATCH, REPORT, build_export
from wgfarm.markdown import code, fenced, table
from wgfarm.recommend import recommend
from wgfarm_kernels.edits import Copy, Devices, Exclude, Guard
from wgfarm_kernels.errors import WgfarmError
from wgfarm_kernels.sources import load_packages

NVIDIA = device("nvidia")
STYLES = {
    "plain": lambda data: data,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "bom": lambda data: codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n"),
    "one line": lambda data: json.dumps(json.loads(data)).encode(),
}


def behaviour(gpu, case, name, tunables):
    return {64: 10, 128: 5, 256: "wrong"}[tunables["WG"]]


def sample(**keys):
    return flat_package([variant("only")], space={"WG": [64, 128, 256]}, **keys)


def export_of(package):
    evidence = Lab(package, [NVIDIA], behaviour).run()
    return build_export(package, evidence, recommend(package, evidence).edits)


def saved(root, files):
    (root / "build/webgpu").mkdir(parents=True)
    for name, data in files.items():
        (root / "build/webgpu" / name).write_bytes(data)
    return load_packages(str(root))[0]


def tree(root):
    return {
        path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()
    }


def git(folder, *arguments):
    subprocess.run(
        ["git", "-c", "core.autocrlf=false", *arguments], cwd=folder, check=True, capture_output=True
    )


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("style", [*STYLES, "no metadata"])
def test_the_patch_turns_the_source_into_the_export(tmp_path, style, nested):
    files = dict(sample().files)
    if style in STYLES:
        files |= {name: STYLES[style](files[name]) for name in ("manifest.json", "metadata.json")}
    else:
        del files["metadata.json"]
    repository = tmp_path / "dépôt de noyaux"
    root = repository / "kernels" / "flat" if nested else repository
    export = export_of(saved(root, files))
    export.write(tmp_path / "out")
    git(repository, "init")
    git(root, "apply", str(tmp_path / "out" / PATCH))
    assert tree(root / "build") == tree(tmp_path / "out" / "build")

    manifest = (root / "build/webgpu/manifest.json").read_bytes()
    metadata = json.loads((root / "build/webgpu/metadata.json").read_bytes())
    assert manifest.startswith(b"{")
    assert (b"\r\n" in manifest) == (style in ("crlf", "bom"))
    assert base64.b64decode(metadata["digest"]["files"]["manifest.json"]) == hashlib.sha256(manifest).digest()
    assert metadata["webgpu"]["variants"] == {name: ["flat.wgsl.jinja"] for name in ("only_nvidia", "only")}


def test_the_patch_removes_only_the_old_digest():
    lines = export_of(sample()).files[PATCH].decode().splitlines()
    removed = [line for line in lines if line.startswith("-") and not line.startswith("---")]
    assert [line.split()[1] for line in removed] == ['"manifest.json":']


def test_with_no_edits_the_export_is_the_source():
    package = sample()
    export = build_export(package, Lab(package, [NVIDIA], behaviour).run(), [])
    assert export.package.files == package.files
    assert export.files[PATCH] == b""
    assert b"Nothing to change" in export.files[REPORT]


def test_the_archive_holds_what_is_written(tmp_path):
    export = export_of(sample())
    export.write(tmp_path)
    with zipfile.ZipFile(io.BytesIO(export.zip())) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == tree(tmp_path) == export.files


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (Copy("only", {"WG": 256}, Guard(Devices("nvidia"))), "has the status wrong"),
        (Copy("only", {"WG": 96}, Guard(Devices("nvidia"))), "have no result"),
        (Copy("only", {"WG": 128}), "no device guard"),
        (Exclude("only", Devices("nvidia")), "no variant is left"),
    ],
)
def test_unsafe_edits_are_refused(edit, cause):
    package = sample()
    with pytest.raises(WgfarmError, match=cause):
        build_export(package, Lab(package, [NVIDIA], behaviour).run(), [edit])


@pytest.mark.parametrize("part", [PATCH, REPORT, "build/webgpu/old.wgsl.jinja", "manifest.json"])
def test_what_is_no_export_is_never_overwritten(tmp_path, part):
    (tmp_path / part).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / part).write_bytes(b"mine")
    with pytest.raises(WgfarmError, match=r"choose another folder$"):
        export_of(sample()).write(tmp_path, overwrite=True)
    assert tree(tmp_path) == {part: b"mine"}


def test_an_export_is_replaced_only_when_told(tmp_path):
    export_of(sample(sizes=(100, 200))).write(tmp_path)
    (tmp_path / "notes.txt").write_bytes(b"mine")
    before, export = tree(tmp_path), export_of(sample())
    with pytest.raises(WgfarmError, match="--overwrite"):
        export.write(tmp_path)
    assert tree(tmp_path) == before
    export.write(tmp_path, overwrite=True)
    assert tree(tmp_path) == {**export.files, "notes.txt": b"mine"}


def test_the_patch_fits_a_source_with_no_build_folder(tmp_path):
    saved(tmp_path, sample().files)
    flat = (tmp_path / "build/webgpu").rename(tmp_path / "flat")
    export = export_of(load_packages(str(flat))[0])
    export.write(tmp_path / "out")
    git(flat, "apply", str(tmp_path / "out" / PATCH))
    assert tree(flat) == export.package.files


def test_the_source_is_never_overwritten(tmp_path):
    export = export_of(saved(tmp_path, sample().files))
    before = tree(tmp_path)
    for folder in (tmp_path, tmp_path / "build" / ".."):
        with pytest.raises(WgfarmError, match="source"):
            export.write(folder, overwrite=True)
    assert tree(tmp_path) == before


def test_a_failure_half_way_leaves_the_earlier_export(tmp_path, monkeypatch):
    export_of(sample(sizes=(100, 200))).write(tmp_path)
    before, rename = tree(tmp_path), Path.rename

    def failing(path, target):
        if path.parent.name == "new" and path.name == REPORT:
            raise OSError(28, "No space left on device")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", failing)
    with pytest.raises(WgfarmError, match="No space left"):
        export_of(sample()).write(tmp_path, overwrite=True)
    assert tree(tmp_path) == before


def test_a_file_in_place_of_the_folder_is_a_clear_error(tmp_path):
    (tmp_path / "out").write_bytes(b"")
    with pytest.raises(WgfarmError, match="cannot write"):
        export_of(sample()).write(tmp_path / "out")


def test_the_report_gives_the_figures_and_keeps_markup_as_text():
    package = sample(extra_cases=[flat_case(99) | {"name": "<b>a|b</b> `x`\n# y"}])
    report = export_of(package).files[REPORT].decode()
    assert "50.0% → 100.0%" in report
    assert "| `` bench/<b>a\\|b</b> `x` # y `` |" in report


def test_text_cannot_close_its_fence_or_its_cell():
    assert fenced("diff", "```\n# x") == "````diff\n```\n# x\n````"
    assert table(["a"], [[code("x\\|y")]]).splitlines()[-1] == "| `x\\ \\|y` |"
