"""Skips, on Windows and macOS, the tests whose own code needs what those hosts lack.

A test needs no marker: it is judged by its source, its parameters, and the fixtures and helpers
that it uses.
"""

import functools
import inspect
import re
import sys
from pathlib import Path

import pytest

TESTS = str(Path(__file__).parent)
LACKED_BY_BOTH = {
    r"\bgcc\b|\bg\+\+|\bcompile_policies\(": "builds with GNU compilers for Linux",
    r"/proc/|/dev/full|RLIMIT_AS|sched_[gs]etaffinity": "needs Linux's kernel",
}
LACKED_BY_WINDOWS = {
    r"\bos\.kill|\bsend_signal\(|\bSIG(KILL|STOP|ALRM)": "sends POSIX signals",
    r"\bopenpty\(|\bterminal\(": "needs a pseudo-terminal",
    r"\bchmod\(|\bgeteuid\(|\bmkfifo\(|\bsymlink(_to)?\(": "needs POSIX files and permissions",
    r"\bsetrlimit\(|\bgetrusage\(": "needs POSIX resource limits",
}


@functools.cache
def body_of(function):
    """Decorators are left out, since they list the parameters of a test's other cases too."""
    return inspect.getsource(function).split("def ", 1)[-1]


def source_of(test):
    fixtures = [each[-1].func for each in test._fixtureinfo.name2fixturedefs.values()]
    parameters = test.callspec.params if hasattr(test, "callspec") else {}
    waiting, found = [test.function, *fixtures, *parameters.values()], set()
    while waiting:
        each = inspect.unwrap(waiting.pop())
        if inspect.isfunction(each) and each not in found and TESTS in each.__code__.co_filename:
            found.add(each)
            waiting += map(each.__globals__.get, each.__code__.co_names)
    return "\n".join([*map(body_of, found), repr(parameters)])


def pytest_collection_modifyitems(items):
    if sys.platform == "linux":
        return
    lacked = LACKED_BY_BOTH | (LACKED_BY_WINDOWS if sys.platform == "win32" else {})
    for test in items:
        source = source_of(test)
        for pattern, reason in lacked.items():
            if re.search(pattern, source):
                test.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture(scope="session", autouse=True)
def own_state_folder(tmp_path_factory):
    """Keep the arguments that tests give to environments out of the user's trusted ones."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield
