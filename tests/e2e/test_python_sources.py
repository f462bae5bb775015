"""How objects are built, and which files count as their inputs. None of this needs torch."""

import json
import subprocess
import sys
import textwrap

import pytest
from harness import SOURCE_DIR

BUILD_EACH = """
import json, os, sys
from packrun._worker import loading, objects, sources
loading.install(*sys.argv[1:3])
sources.install()
answers = []
for spec in json.loads(sys.argv[3]):
    try:
        made = objects.build(spec, "model")
        answers.append([repr(made), [os.path.relpath(file) for file in sources.files_of(spec)]])
    except objects.SettingError as error:
        answers.append([error.key, error.message])
print(json.dumps(answers))
"""


class Project:
    def __init__(self, folder):
        self.folder = folder / "project"
        self.copies = folder / "copies"
        self.env = {"PYTHONPATH": f"{SOURCE_DIR / 'python'}:{folder / 'editable'}"}

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(textwrap.dedent(text))

    def build(self, *specs):
        """In one new process: of each, its repr and inputs, or its error's key and message."""
        process = subprocess.run(
            [sys.executable, "-c", BUILD_EACH, self.folder, self.copies, json.dumps(specs)],
            env=self.env,
            capture_output=True,
            text=True,
            check=False,
        )
        assert process.returncode == 0, process.stderr
        return json.loads(process.stdout)

    def inputs(self, *specs):
        return [files for _, files in self.build(*specs)]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_arguments_arrive_as_they_were_written(project):
    project.write({"net.py": "def echo(*args, **kwargs): return args, kwargs"})
    ((made, _),) = project.build(
        {
            "python": "net:echo",
            "_args_": [[{"python": "fractions:Fraction", "numerator": 2}]],
            "_kwargs_": {"python": 3},
            "by_class": {"a": 0, "1": 1, "z": 2, "_keys_": ["z", 1]},
            "constant": {"python": "math:inf"},
            "kind": {"python": "builtins:int", "_partial_": True},
        }
    )
    assert made == (
        "(([Fraction(2, 1)],), {'by_class': {'z': 2, 1: 1, 'a': 0}, 'constant': inf, "
        "'kind': <class 'int'>, 'python': 3})"
    )


def test_each_mistake_names_its_key(project):
    project.write(
        {
            "net.py": "def make(width, classes=2): return 1 / width",
            "needy.py": "import not_installed",
            "script.py": "raise SystemExit(2)",
            "os.py": "def make(): pass",
        }
    )
    cases = [
        ({"python": "net:make", "widht": 1}, "model.widht", "did you mean `width`"),
        ({"python": "net:make"}, "model.python", "required argument: 'width'"),
        ({"python": "net:mkae"}, "model.python", "did you mean `make`"),
        ({"python": "nett:make"}, "model.python", f"{sys.executable}. Install it there"),
        ({"python": "needy:make"}, "model.python", "`not_installed` is neither in"),
        ({"python": "script:make"}, "model.python", "SystemExit: 2"),
        ({"python": "os:make"}, "model.python", "rename os.py"),
        ({"python": "net:make", "_packrun_": ["classes"]}, "model.classes", "_kwargs_"),
        (
            {"python": "net:make", "width": {"python": "net:make", "width": 0}},
            "model.width.python",
            'net.py", line 1, in make',
        ),
    ]
    answers = project.build(*(spec for spec, _, _ in cases))
    for (_, key, words), (blamed, message) in zip(cases, answers, strict=True):
        assert (blamed, words in message, "_worker" in message) == (key, True, False), message


def test_a_job_has_the_modules_that_it_imports_whoever_ran_first(project):
    project.write(
        {
            "a.py": """
                import json, shared
                def make():
                    pass
                def later():
                    from parts.lazy import thing
                if __name__ == "__main__":
                    import unused
                """,
            "b.py": """
                from importlib import import_module
                import mine
                def make(name):
                    import_module(name)
                """,
            "shared.py": "import importlib; importlib.import_module('dyn' + 'amic')",
            "parts/__init__.py": "",
            "parts/lazy.py": "from .deep import thing",
            "parts/deep.py": "thing = 1",
            "parts/other.py": "",
            "dynamic.py": "",
            "unused.py": "",
            "../editable/mine.py": "",
        }
    )
    specs = [{"python": "a:make"}, {"python": "b:make", "name": "shared"}]
    of_parts = ["parts/__init__.py", "parts/deep.py", "parts/lazy.py"]
    expected = [
        ["a.py", "dynamic.py", *of_parts, "shared.py"],
        ["../editable/mine.py", "b.py", "dynamic.py", "shared.py"],
    ]
    assert project.inputs(*specs) == expected
    assert project.inputs(*specs[::-1]) == expected[::-1]


def test_data_counts_where_it_is_read(project):
    project.write(
        {
            "data.py": """
                import os
                open("config.txt").read()
                def native(path, log_dir): pass
                def writer(where): os.makedirs(where, exist_ok=True)
                def fetch(root, name, download):
                    file = os.path.join(root, name, "x.bin")
                    if not os.path.exists(file):
                        os.makedirs(os.path.dirname(file))
                        for each in (file, f"{root}/{name}.zip"):
                            open(each, "w").close()
                        open(f"{root}/{name}.zip").read()
                    open(file).read()
                """,
            "config.txt": "",
            "tables/a.h5": "",
            "logs/old.txt": "",
        }
    )
    specs = [
        {"python": "data:native", "path": "tables", "log_dir": "logs"},
        {"python": "data:writer", "where": "logs"},
        {"python": "data:fetch", "root": "downloads", "name": "one", "download": True},
        {"python": "data:fetch", "root": "downloads", "name": "two", "download": True},
    ]
    expected = [
        ["data.py", "config.txt", *more]
        for more in (["tables"], [], ["downloads/one"], ["downloads/two"])
    ]
    assert project.inputs(*specs) == expected
    assert project.inputs(*specs) == expected  # with nothing left to download


def test_a_copy_outlives_edits_and_keeps_its_file_name(project):
    project.write(
        {
            "net.py": "from parts import inner\ndef make(): return inner.value, __file__",
            "parts/inner.py": "value = 1",
        }
    )
    before = project.build({"python": "net:make"})
    assert before[0][0] == repr((1, str(project.folder / "net.py")))
    project.write({"net.py": "broken("})
    (project.folder / "parts" / "inner.py").unlink()
    (project.folder / "parts").rmdir()  # which also shows that no .pyc was left
    assert project.build({"python": "net:make"}) == before


def test_modules_are_copied_for_a_submission_without_being_run(project):
    project.write(
        {
            "models/net.py": "raise SystemExit(1)\ndef later(): import mine, json",
            "../editable/mine.py": "",
            "unused/other.py": "",
        }
    )
    command = ["-m", "packrun._worker.copy_modules", project.folder, project.copies, "models.net"]
    subprocess.run([sys.executable, *command], env=project.env, check=True)
    assert sorted(path.name for path in project.copies.rglob("*.py")) == ["mine.py", "net.py"]
