"""The line that caused a crash, in the logs of the servers that people run."""

import json
import traceback

import pytest

from serving.diagnosis.crash import find_crash


def caught(error, cause=None):
    try:
        raise error from cause
    except BaseException:
        return error


def raised(error, cause=None):
    """The traceback as Python prints it."""
    return "".join(traceback.format_exception(caught(error, cause and caught(cause))))


def prefixed(text, prefix):
    return "".join(f"{prefix.format(index % 10)}{line}\n" for index, line in enumerate(text.splitlines()))


MISSING = raised(KeyError("weights"))
CAUSE = "KeyError: 'weights'"
UVICORN_END = "INFO:     Shutting down\nERROR:    Application startup failed. Exiting.\nINFO:     Finished server [7]\n"
GUNICORN_END = "[7] [ERROR] Worker (pid:8) exited with code 3\n[7] [ERROR] Reason: Worker failed to boot.\n"
REQUESTS = 'INFO:     10.0.0.1:5 - "GET / HTTP/1.1" 200 OK\n'
TRUNCATED = "0.00.038.766 E llama_model_load: error loading model: tensor 'a' data is not within the file bounds"
TRITON = "E0101 10:00:00.1 1 model_lifecycle.cc:638] failed to load 'm' version 1: Invalid argument: no input x"
GO_STACK = "\ngoroutine 1 [running]:\n" + "main.load(0x0)\n\t/src/main.go:9 +0x1d\n" * 80 + "exit status 2\n"

LOGS = {
    "uvicorn": (f"ERROR:    {MISSING}\n{UVICORN_END}", CAUSE),
    "gunicorn": (
        f"[8] [ERROR] Exception in worker process\n{MISSING}{GUNICORN_END}"
        + raised(type("HaltServer", (Exception,), {})("Worker failed to boot.")),
        CAUSE,
    ),
    "an error that announces a traceback": (f"kserve ERROR [model_server.py:9] Failed to start\n{MISSING}", CAUSE),
    "a chain": (raised(RuntimeError("no model"), KeyError("weights")), f"RuntimeError: no model (caused by {CAUSE})"),
    "a chain that repeats itself": (raised(OSError("a: b c"), ValueError("b c")), "OSError: a: b c"),
    "a chain that ends in an exit": (raised(SystemExit(1), KeyError("weights")), CAUSE),
    "a group": (raised(ExceptionGroup("in a TaskGroup", [caught(KeyError("weights"))])), CAUSE),
    "a failed cleanup": (f"{MISSING}Exception ignored in: <function __del__>\n{raised(TypeError('x'))}", CAUSE),
    "a prefix on every line": (
        prefixed(MISSING, "(Engine pid=9) ERROR 01-01 10:00:0{} [core.py:7] ")
        + raised(RuntimeError("Engine core initialization failed. See root cause above.")),
        CAUSE,
    ),
    "a tail that starts in a traceback": (MISSING[20:] + UVICORN_END, CAUSE),
    "a message of several lines": (
        raised(ValueError("1 validation error for Settings\nname\n  Field required")) + UVICORN_END,
        "ValueError: 1 validation error for Settings name Field required",
    ),
    "colours and CRLF": ("\x1b[31mERROR\x1b[0m no GPU\r\nINFO bye\r\n", "ERROR no GPU"),
    "an earlier error that it outlived": (f"{MISSING}{REQUESTS * 20}ERROR no GPU\n", "ERROR no GPU"),
    "Go": (
        f"ERROR retrying\npanic: nil map\n{GO_STACK}",
        "panic: nil map",
    ),
    "C++": ("terminate called after throwing\n  what():  std::bad_alloc\n", "what():  std::bad_alloc"),
    "a shell": ("sh: 1: serve: not found\n", "sh: 1: serve: not found"),
    "argparse": ("usage: a [-h]\na: error: unrecognized arguments: --b\n", "a: error: unrecognized arguments: --b"),
    "llama.cpp": (
        f"0.00.038.402 I common_init_result: fitting params\n{TRUNCATED}\n"
        "0.00.038.909 E common_init_from_params: failed to load model 'm.gguf'\n"
        "0.00.038.913 I srv    operator(): cleaning up before exit...\n"
        "0.00.044.795 E srv          main: exiting due to model loading error\n",
        TRUNCATED,
    ),
    "Triton": (
        f"{TRITON}\n"
        + "I0101 10:00:00.2 1 server.cc:1]\n+---+\n| m | UNAVAILABLE |\n+---+\n" * 12
        + "error: creating server: Internal - failed to load all models\n",
        TRITON,
    ),
    "JSON": (
        '{"level":"error","msg":"cannot open","error":"no such file"}\n{"level":"info","msg":"stopped"}\n',
        "ERROR cannot open: no such file",
    ),
    "JSON with a traceback": (json.dumps({"levelname": "ERROR", "message": "failed", "exc_info": MISSING}), CAUSE),
    "a handled exception, then an error": (f"{MISSING}INFO loading model\nERROR bad checksum\n", "ERROR bad checksum"),
    "a handled exception, then sys.exit": (f"{MISSING}INFO loading model\nMODEL_DIR is not set\n", None),
    "a shutdown that reads like progress": (f"{MISSING}INFO Starting graceful shutdown\n", CAUSE),
    "another model loads meanwhile": (
        f"{TRITON}\nI0101 successfully loaded 'n'\nerror: creating server: Internal - failed to load all models\n",
        TRITON,
    ),
    "no error": (REQUESTS + "{not JSON\n", None),
    "an error long before the end": (MISSING + REQUESTS * 100, None),
}


@pytest.mark.parametrize(("log", "cause"), LOGS.values(), ids=list(LOGS))
def test_the_cause(log, cause):
    crash = find_crash(log)
    assert (crash and crash.cause) == cause


def test_a_signal_is_not_blamed_on_an_exception():
    assert find_crash(MISSING, by_signal=True) is None
    assert find_crash(f"{MISSING}  what():  std::bad_alloc\n", by_signal=True).cause == "what():  std::bad_alloc"


@pytest.mark.parametrize(("end", "kept"), [("MODEL_DIR is not set", "MODEL_DIR is not set"), (UVICORN_END, "")])
def test_last_words_that_may_be_the_cause_are_kept(end, kept):
    assert find_crash(MISSING + end).last_words == kept
