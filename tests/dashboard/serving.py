"""A dashboard in a process of its own, and a store to show."""

import signal
import socket
from contextlib import closing, contextmanager
from dataclasses import replace

from tests.farm import planted, replay
from wgfarm.store.database import Store
from wgfarm_agents.protocol import Verdict

# HTML, Markdown, Streamlit's own directives, a glob and Altair's shorthand.
MARKUP = """<img src=x onerror="alert(1)"> **b** [a](//x) ![i](//x/i) :red[r] $m$ [*]:Q"""
SIZES = {"tiny": 64, MARKUP: 4_096, "medium": 65_536, "large": 262_144}

TEMPLATE = planted.TEMPLATE + "// {{ tunables.UNREAD }}\n"

DAWN = replay.device("Card [A]", features=frozenset({"subgroups"}))
WGPU = replay.device("Card [A]", runtime="wgpu")
SOFTWARE = replace(replay.device(f"Soft {MARKUP}", vendor="mesa"), software=True)


def package(**parts):
    """`slow` is selected, `fast` is demoted and wins at size, and `lazy` is wrong."""
    variants = [planted.variant("slow", 20), planted.variant("fast", 10, demoteWhen=["true"])]
    metrics = {"metrics": [{"type": "bandwidth", "value": "8 * numel(shapes.x)"}]}
    own = {
        "variants": [*variants, planted.variant("lazy", 5)],
        "benches": [planted.case(name, size, bench=metrics) for name, size in SIZES.items()],
        "space": {"WORKGROUP_SIZE": [64, 128], "UNREAD": [1, 2]},
        "template": TEMPLATE,
    }
    return planted.package(**own | parts)


def rule(favourite=64, scale=1):
    """`fast` takes 20 µs and `slow` 1 µs for each 1,024 elements. Other than the favourite size, twice that."""

    def time(plan):
        wgsl, elements = plan.passes[0].wgsl, plan.buffers[0].size / 4
        if "1024u" in wgsl:
            return Verdict("wrong", MARKUP)
        own = elements / 1024 if "waste" in wgsl else 20
        return (
            scale
            * own
            * (1 if f"size({favourite})" in wgsl else 2)
            * (1 if wgsl.rstrip().endswith("// 1") else 1.5)
        )

    return time


def posts(**options):
    rules = {DAWN: rule(), WGPU: rule(128, scale=3), SOFTWARE: rule(scale=100)}
    return [replay.ReplayPost(device, rule=own, **options) for device, own in rules.items()]


def fill(path):
    """Two jobs of `package`, and between them one with a cold cache and times to match."""
    with closing(Store(path)) as store:
        replay.run(store, package(), *posts())
        replay.run(store, package(), replay.ReplayPost(DAWN, rule=rule(scale=7)), cache="cold")
        replay.run(store, package(), *posts(), fresh=True)
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def dashboard(shell, *arguments):
    """Gives the process, with the `url` that it printed. Ends it as a user would."""
    with shell.start("dashboard", "--port", free_port(), *arguments) as process:
        try:
            words = process.stdout.readline().split()
            assert words, process.stderr.read()
            process.url = next(word for word in words if word.startswith("http://"))
            yield process
        finally:
            process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=30)[1]
    assert process.returncode == 0 and "Traceback" not in errors, errors
