"""`mycena run` against plain `python`, and the redirection of `mindspore`."""

import signal
import subprocess
import sys
import sysconfig
import venv
import zipapp
from importlib.metadata import version
from pathlib import Path

import pytest

from mycena.cli.main import main
from mycena.cli.run import interpreter_options

PYTHON = sys.executable
MYCENA = str(Path(sysconfig.get_path("scripts"), "mycena"))

INTROSPECT = """
import atexit, os, pickle, signal, sys
import __main__

class Point:
    pass

atexit.register(print, "at exit")
print(sys.argv, sys.path, sys.flags, sys.warnoptions, sys.stdout.write_through)
print(__name__, globals().get("__file__"), __spec__ and __spec__.name, __package__, sorted(globals()))
print(vars(__main__) is globals(), type(pickle.loads(pickle.dumps(Point()))) is Point)
print(signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM), os.environ.get("LC_CTYPE"))
print(repr(sys.stdin.read()), sys._getframe().f_back is None)
print("mycena" in sys.modules, sys.modules.get("sitecustomize"))
"""


@pytest.fixture
def compare(launch):
    """Check that a program cannot tell the two commands apart, and return what it did."""

    def compare_commands(*arguments, **options):
        result = launch(MYCENA, "run", *arguments, **options)
        assert result == launch(PYTHON, *arguments, **options)
        return result

    return compare_commands


@pytest.mark.parametrize(
    "program",
    [["app/__main__.py"], ["-m", "app"], ["app"], ["app.zip"], ["-c", INTROSPECT], ["-"], ["-uO", "app"]],
    ids=["file", "module", "directory", "zip", "command", "stdin", "options"],
)
def test_program_sees_what_it_sees_under_python(program, write, compare, tmp_path):
    write({"app/__main__.py": INTROSPECT})
    zipapp.create_archive(tmp_path / "app", tmp_path / "app.zip")
    status, output, _ = compare(*program, "--", "--help", "-m", "-I", "", "a b", "--", stdin=INTROSPECT)
    assert status == 0
    assert output.endswith("at exit\n")


@pytest.mark.parametrize(
    "variables",
    [{"PYTHONPATH": ""}, {"PYTHONPATH": "first::last"}, {"LC_ALL": "", "LC_CTYPE": "C"}],
    ids=["empty path", "path", "C locale"],
)
def test_environment_has_the_same_effect(variables, compare):
    assert compare("-c", INTROSPECT, **variables)[0] == 0


@pytest.mark.parametrize(
    ("source", "status", "message"),
    [
        ("raise SystemExit(7)", 7, ""),
        ("raise SystemExit('no data')", 1, "no data"),
        ("def fail():\n    1 / 0\nfail()", 1, "ZeroDivisionError"),
        ("def (", 1, "SyntaxError"),
    ],
    ids=["status", "message", "traceback", "syntax"],
)
def test_failure_looks_the_same(source, status, message, write, compare):
    write({"script.py": source})
    result = compare("script.py")
    assert result[0] == status
    assert message in result[2]


def test_a_missing_script_looks_the_same(launch):
    status, output, error = launch(MYCENA, "run", "script.py")
    expected = launch(PYTHON, "script.py")
    assert (status, output) == expected[:2] == (2, "")
    # The message starts with the interpreter's name, and it has several.
    assert error.partition(": ")[2] == expected[2].partition(": ")[2]
    assert "can't open file" in error


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_reaches_the_program(number):
    # A test runner in the background passes SIGINT down as ignored.
    source = (
        "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "print(flush=True); sys.stdin.read()"
    )
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([MYCENA, "run", "-c", source], text=True, **pipes) as process:
        process.stdout.readline()
        process.send_signal(number)
        _, errors = process.communicate(timeout=60)
    assert process.returncode == -number
    assert ("KeyboardInterrupt" in errors) == (number == signal.SIGINT)


def test_module_form_keeps_the_interpreters_options(launch):
    result = launch(PYTHON, "-W", "ignore", "-uOm", "mycena", "run", "-c", INTROSPECT, "-x")
    assert result == launch(PYTHON, "-W", "ignore", "-uO", "-c", INTROSPECT, "-x")
    assert "optimize=1" in result[1]


def test_users_sitecustomize_still_runs(write, compare):
    write({"site/sitecustomize.py": "import sys; sys.customised = True"})
    status, output, _ = compare("-c", INTROSPECT + "print(sys.customised)", PYTHONPATH="site")
    assert status == 0
    assert output.endswith("True\nat exit\n")


def test_mindspore_is_mycena_even_where_another_is_installed(write, launch):
    script = """
        import importlib.util, sys

        spec = importlib.util.find_spec("mindspore")
        assert spec.name == "mindspore" and "mycena" not in sys.modules

        import mindspore.ir.dtypes, mindspore.cli.run
        import mycena.ir.dtypes, mycena.cli.run

        assert spec.origin == mycena.__file__
        for suffix in ["", ".ir", ".ir.dtypes", ".cli", ".cli.run"]:
            module = sys.modules["mindspore" + suffix]
            assert module is sys.modules["mycena" + suffix]
            assert module.__name__ == module.__spec__.name == "mycena" + suffix
        assert importlib.util.find_spec("mindspore.absent") is None
        import mindspore.absent
    """
    write({"script.py": script, "site/mindspore/__init__.py": "", "site/mindspore/absent.py": ""})
    _, _, errors = launch(MYCENA, "run", "script.py", PYTHONPATH="site")
    assert errors.endswith(
        "ModuleNotFoundError: No module named 'mindspore.absent': Mycena does not provide it\n"
    )


def test_children_get_the_redirection(write, launch):
    script = """
        import multiprocessing, subprocess, sys

        def report():
            assert "mycena" not in sys.modules
            import mindspore.ir.dtypes as dtypes
            print(dtypes.__name__)

        if __name__ == "__main__":
            for method in ["fork", "spawn", "forkserver"]:
                child = multiprocessing.get_context(method).Process(target=report)
                child.start()
                child.join()
            subprocess.run([sys.executable, "-c", "import script; script.report()"])
    """
    write({"script.py": script})
    assert launch(MYCENA, "run", "script.py") == (0, "mycena.ir.dtypes\n" * 4, "")


def test_python_without_mycena_is_unharmed(write, launch, tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    write(
        {
            "mindspore.py": "import sys; print('its own', sys.path)",
            "mycena/notes.txt": "",
            "script.py": "import subprocess; subprocess.run(['other/bin/python', '-c', 'import mindspore'])",
        }
    )
    result = launch(MYCENA, "run", "script.py", PYTHONPATH="")
    assert result == launch(PYTHON, "script.py", PYTHONPATH="")
    assert result[1].startswith("its own")


def test_module_runs_under_its_mindspore_name(launch):
    assert launch(MYCENA, "run", "-m", "mindspore", "--version") == (0, f"mycena {version('mycena')}\n", "")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--version"], 0, f"mycena {version('mycena')}"),
        (["--help"], 0, "run a Python program"),
        (["run", "--help"], 0, "-m MODULE"),
        ([], 2, "required: COMMAND"),
        (["walk"], 2, "invalid choice"),
        (["run"], 2, "name a script"),
        (["run", "-uI", "script.py"], 2, "-I option turns off"),
    ],
)
def test_messages(arguments, status, message, capsys, monkeypatch):
    monkeypatch.delattr("os.execve")
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    assert stop.value.code == status
    assert message in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("script.py -I", ""),
        ("-uO -W error -Xdev script.py -S", "-u -O -Werror -Xdev"),
        ("-Wignore::ImportWarning -umImporter -E", "-Wignore::ImportWarning -u"),
        ("--check-hash-based-pycs never -B - -I", "--check-hash-based-pycs never -B"),
        ("-B -- -I", "-B"),
    ],
)
def test_options_end_where_the_program_begins(line, options):
    assert list(interpreter_options(line.split())) == options.split()
