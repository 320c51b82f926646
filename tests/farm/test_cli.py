"""The commands that need no GPU, in this process, on a store that replayed devices filled."""

import json
import shlex
import subprocess
import sys

import pytest

from tests.farm import planted, replay
from tests.farm.replay import ReplayPost
from wgfarm.cli import main


@pytest.fixture
def wgfarm(store, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WGFARM_DB", str(store.path))
    monkeypatch.setenv("WGFARM_STATE", str(tmp_path / "state"))
    planted.write(tmp_path / "pkg")
    replay.run(store, str(tmp_path / "pkg"), ReplayPost())

    def run(*arguments, status=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["wgfarm", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert (ended.value.code, "Traceback" in err) == (status, False), out + err
        return json.loads(out) if "--json" in arguments else out + err

    return run


def test_help_loads_no_heavy_library():
    heavy = "{'numpy', 'pandas', 'pydantic', 'ray', 'rich', 'sqlalchemy', 'wgpu'}"
    code = f"import sys, wgfarm.cli; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_results_have_the_keys_that_scripts_rely_on(wgfarm):
    keys = ("package", "kind", "case", "variant", "tunables", "demoted", "selected", "status")
    rows = wgfarm("results", "Neg", "--json")
    assert [tuple(row[key] for key in keys) for row in rows] == [
        ("ai.onnx.Neg", kind, case, variant, {}, False, variant == "slow", "pass")
        for kind, case in (("test", "small"), ("bench", "large"))
        for variant in ("slow", "fast")
    ]
    assert [row["median_us"] and round(row["median_us"], -1) for row in rows] == [None, None, 100, 10]
    assert len(wgfarm("results", "pkg", "--case", "la*", "--device", "REPLAY", "--json")) == 2


def test_check_has_the_keys_that_scripts_rely_on_and_goes_on_after_a_faulty_package(wgfarm, tmp_path):
    planted.write(tmp_path / "all" / "good")
    (planted.write(tmp_path / "all" / "bad") / "build" / "webgpu" / "manifest.json").write_text("{\n  oops")
    bad, good = wgfarm("check", "all", "--json", status=1)
    assert "manifest.json: line 2" in bad["problems"][0]
    assert [good[key] for key in ("package", "cases", "planned", "with_reference")] == [
        "ai.onnx.Neg",
        2,
        2,
        1,
    ]


def test_refresh_mends_stale_digests(wgfarm, tmp_path):
    (tmp_path / "pkg" / "build" / "webgpu" / "neg.wgsl.jinja").write_text(planted.TEMPLATE + "// edited\n")
    assert "neg.wgsl.jinja" in wgfarm("check", "pkg", status=1)
    assert "refreshed" in wgfarm("refresh", "pkg")
    assert "neg.wgsl.jinja" not in wgfarm("check", "pkg", status=1)  # UNREAD is still a problem.
    assert "up to date" in wgfarm("refresh", "pkg")


def test_explain_shows_the_failing_clause_and_the_wgsl(wgfarm, tmp_path):
    variants = [planted.variant("fast", 1, when=["numel(shapes.x) % 64 == 0"]), planted.variant("slow")]
    planted.write(tmp_path / "pkg", variants=variants)
    text = wgfarm("explain", "pkg", "--case", "small")
    assert "on Replay" in text
    assert "`numel(shapes.x) % 64 == 0` is false" in text
    assert "dispatch 2 x 1 x 1 of shader 1" in text
    assert "var waste" in text
    assert "on example-apple" in wgfarm("explain", "pkg", "--case", "small", "--device", "apple")


def test_a_recommendation_can_be_picked_by_its_id(wgfarm, tmp_path):
    (advice,) = wgfarm("recommend", "--json")
    (found,) = advice["recommendations"]
    assert found["id"] in wgfarm("recommend", "pkg")
    exported = wgfarm("export", "Neg", "--out", "out", "--edit", found["id"], "--json")
    assert [edit["id"] for edit in exported["edits"]] == [found["id"]]
    assert "Nothing to change" in wgfarm("recommend", "out")
    assert "source" in wgfarm("export", "Neg", "--out", "pkg", "--overwrite", status=2)


def test_compare_exits_with_1_on_a_regression_and_writes_markdown(wgfarm, store):
    assert "1 not measured again" in wgfarm("compare", 1, 1)
    slower = planted.package(template=planted.TEMPLATE + "// new", benches=[planted.case("large", 20_000)])
    replay.run(store, slower, ReplayPost(rule=lambda plan: 200.0))
    assert "| `bench/large` |" in wgfarm("compare", 1, 2, "--markdown", status=1)
    assert [row["verdict"] for row in wgfarm("compare", 2, 1, "--json")] == ["faster"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("results --db nowhere.db", "nowhere.db: no store here yet"),
        ("results Nothing", "'Nothing' is not a folder"),
        ("compare 1 7", "there is no job 7"),
        ("resume 7", "there is no job 7"),
        ("recommend Gelu", "no results for com.microsoft.Gelu"),
        ("recommend --max-slowdown much", "'much' is not a number"),
        ("export Neg --out o --edit 1234", "no recommendation has the id '1234'"),
        ("explain pkg --case smal", "the closest are: small"),
        ("run pkg --budget soon", "write a time such as"),
        ("run pkg --set WORKGROUP_SIZE", "write NAME=VALUE"),
        ("run pkg --junit no/report.xml", "its folder does not exist"),
        ("run pkg --db no/store.db", "cannot open the store"),
        ("run --from pkg/build/webgpu/test.json", "cannot be read as a wgfarm store"),
        ("merge missing.db", "missing.db: no such file"),
        ("head --listen nonsense", "cannot listen on nonsense"),
        ("join 127.0.0.1 --token-file pkg/build/webgpu/test.json", "is HOST:PORT"),
    ],
)
def test_a_mistake_gets_one_clear_message(wgfarm, command, cause):
    assert cause in wgfarm(*command.split(), status=2)


def test_the_suggested_export_makes_the_edits_that_were_shown(wgfarm):
    options = ["--portable", "--objective", "worst", "--max-slowdown", "1.5", "--device-weight", "*=2"]
    (advice,) = wgfarm("recommend", *options, "--json")
    command = shlex.split(wgfarm("recommend", *options).partition("Next: wgfarm")[2])
    assert command[2:6] == ["--objective=worst", "--portable", "--max-slowdown=1.5", "--device-weight=*=2"]
    assert [edit["id"] for edit in wgfarm(*command, "--json")["edits"]] == [
        advice["recommendations"][0]["id"]
    ]
