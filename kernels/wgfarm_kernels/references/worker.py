"""The process that runs ONNX's engines. It answers requests on stdin until that closes.

They are native code fed with a stranger's data: here a crash or a huge allocation costs one reference.
"""

import os
import pickle
import sys
import threading
import warnings

import psutil

from wgfarm_kernels.references.call import Call

_BASE_MEMORY = 1 << 30
_MEMORY_PER_ELEMENT = 96


def _watch(call: Call, parent: psutil.Process, done: threading.Event) -> None:
    limit = _BASE_MEMORY + min(_MEMORY_PER_ELEMENT * call.elements, psutil.virtual_memory().total // 2)
    me = psutil.Process()
    while not done.wait(0.02):
        if me.memory_info().rss > limit or not parent.is_running():
            os._exit(1)


def main() -> None:
    # Whatever a library prints must not land among the answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    warnings.simplefilter("ignore")
    from wgfarm_kernels.references import onnx_engines

    parent = psutil.Process(int(sys.argv[1]))
    while True:
        try:
            call, inputs = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        done = threading.Event()
        threading.Thread(target=_watch, args=(call, parent, done), daemon=True).start()
        answer: object = {}
        try:
            if inputs is None:
                onnx_engines.check_support(call)
            else:
                answer = onnx_engines.compute(call, inputs)
        except Exception as error:
            answer = str(error) or type(error).__name__
        pickle.dump(answer, answers, protocol=5)
        answers.flush()
        done.set()
        del inputs, answer


if __name__ == "__main__":
    main()
