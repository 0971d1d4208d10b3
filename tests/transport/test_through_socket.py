"""`through_socket`, by which Windows waits on a program's pipe. It works on any system."""

import os
import random
import subprocess
import sys
from functools import partial

import pytest

from domarinn import BLOCK_BYTES, is_readable, through_socket
from programs import eventually


def next_block(output):
    assert is_readable(output, 30)
    return output.read(BLOCK_BYTES)


def rest_of(output):
    return b"".join(iter(partial(next_block, output), b""))


@pytest.fixture
def ends():
    """The writing end of a pipe, its reading end, and that by way of a socket."""
    reading, writing = os.pipe()
    pipe = os.fdopen(reading, "rb")
    with os.fdopen(writing, "wb", buffering=0) as writer, through_socket(pipe) as output:
        yield writer, pipe, output


def test_it_is_readable_only_when_something_has_come(ends):
    writer, _, output = ends
    for text in (b"a line\n", b"half a li"):
        assert not is_readable(output, 0.01)
        writer.write(text)
        assert next_block(output) == text


def test_what_is_left_unread_can_still_be_waited_for(ends):
    writer, _, output = ends
    writer.write(b"one\ntwo\n")
    assert is_readable(output, 30)
    assert (output.read(4), next_block(output)) == (b"one\n", b"two\n")


@pytest.mark.parametrize("text", [b"", b"last words"])
def test_the_end_of_the_pipe_comes_after_all_that_was_in_it(ends, text):
    writer, pipe, output = ends
    writer.write(text)
    writer.close()
    assert (rest_of(output), next_block(output)) == (text, b"")
    assert eventually(lambda: pipe.closed)


def test_the_pipe_is_let_go_once_nobody_reads(ends):
    writer, pipe, output = ends
    output.close()
    with pytest.raises(OSError):
        eventually(lambda: not writer.write(b"more"))
    assert eventually(lambda: pipe.closed)


def test_more_than_any_buffer_holds_comes_from_a_program_unchanged(tmp_path):
    data = random.Random(0).randbytes(5_000_000)
    (tmp_path / "data").write_bytes(data)
    command = [sys.executable, "-S", "-c", "import sys; sys.stdout.buffer.write(open('data', 'rb').read())"]
    with (
        subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as child,
        through_socket(child.stdout) as output,
    ):
        assert rest_of(output) == data
    assert child.returncode == 0
