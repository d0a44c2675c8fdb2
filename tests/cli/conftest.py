import os
import subprocess
import textwrap

import pytest


@pytest.fixture
def write(tmp_path):
    """Write source files into the test's directory."""

    def write_files(files):
        for name, source in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(source))

    return write_files


@pytest.fixture
def launch(tmp_path):
    """Run a command in the test's directory and return its status, output and error output."""

    def launch_command(*command, stdin="", **variables):
        result = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env={**os.environ, **variables},
            timeout=120,
        )
        return result.returncode, result.stdout, result.stderr

    return launch_command
