"""Ask the JavaScript library and the dialect the same questions, and get answers in one form."""

import json
import math
import os
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock
from platformdirs import user_cache_path

from wgfarm_kernels.dialect import UNDEFINED, DialectError, compile_expression, compile_template

HERE = Path(__file__).parent


def install():
    """The node_modules folder with the pinned library, in the user's cache."""
    npm = shutil.which("npm")
    if not (npm and shutil.which("node")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Node and npm are not installed")
    ((name, version),) = json.loads((HERE / "package.json").read_bytes())["dependencies"].items()
    folder = user_cache_path("wgfarm-tests") / f"jinja-{version}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "install.lock"):
        if not (folder / "node_modules" / name / "dist" / "index.cjs").exists():
            shutil.copy(HERE / "package.json", folder)
            options = [
                "--no-package-lock",
                "--ignore-scripts",
                "--no-audit",
                "--no-fund",
                "--no-update-notifier",
            ]
            subprocess.run([npm, "install", *options], cwd=folder, check=True)
    return folder / "node_modules"


def library_answers(questions, script=HERE / "answer.cjs"):
    """Each question is a dict of kind ("expression" or "template"), source and scope."""
    done = subprocess.run(
        ["node", script],
        input=json.dumps(questions, default=lambda features: {"$set": sorted(features)}).encode(),
        env={**os.environ, "NODE_PATH": str(install())},
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout)


def _encode(value):
    if value is UNDEFINED:
        return "undefined"
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return {"text": value}
    if isinstance(value, list):
        return {"list": [_encode(item) for item in value]}
    if isinstance(value, dict):
        return {"object": [[key, _encode(item)] for key, item in value.items()]}
    if isinstance(value, frozenset):
        return {"set": sorted(value)}
    assert isinstance(value, int) == float(value).is_integer()
    return "nan" if math.isnan(value) else struct.pack(">d", float(value)).hex()


def compiled(question):
    return (compile_template if question["kind"] == "template" else compile_expression)(question["source"])


def our_answer(question):
    """The answer in the library's form, and the cause if it is an error."""
    try:
        program = compiled(question)
    except DialectError as error:
        return {"error": "syntax"}, error.cause
    try:
        if question["kind"] == "template":
            return {"value": program.render(question["scope"])}, ""
        return {"value": _encode(program.evaluate(question["scope"]))}, ""
    except DialectError as error:
        return {"error": "run"}, error.cause
