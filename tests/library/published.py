"""Published packages, made runnable with templates of our own."""

import shutil
from pathlib import Path

from wgfarm_kernels.metadata import refreshed

TEMPLATES = Path(__file__).parent / "templates"
OP_IDS = sorted(folder.name for folder in TEMPLATES.iterdir() if folder.is_dir())


def with_templates(corpus: Path, op_id: str, folder: Path) -> Path:
    """Copies a published package to `folder / op_id`, and returns that. Only metadata.json is changed."""
    sources = [*(corpus / op_id / "build" / "webgpu").iterdir(), *(TEMPLATES / op_id).iterdir()]
    build = folder / op_id / "build" / "webgpu"
    build.mkdir(parents=True)
    for source in sources:
        shutil.copyfile(source, build / source.name)
    (build / "metadata.json").write_bytes(refreshed({f.name: f.read_bytes() for f in build.iterdir()}))
    return folder / op_id
