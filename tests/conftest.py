import contextlib

import pytest

from harness import Project
from stubs import Stub


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def serve():
    """Starts stub servers that last for one test: `serve()` or `serve(respond)`."""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Stub(*arguments, **options))
