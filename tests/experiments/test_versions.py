"""Other versions, through real pip, uv, Poetry, tox and micromamba. Each cure is pasted as a user would."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.experiments.indexes import BAD, GOOD, JOB, said, write_wheel
from tests.interpreters import build_of, found_interpreters
from tests.isolation.machines import EACH_MEANS

heavy = pytest.mark.heavy
RELEASES = {"1.1": BAD, "1.2": GOOD}
STRANGERS = {"1.1": GOOD, "1.2": GOOD, "1.3": GOOD}
SERIES = "{}.{}".format(*sys.version_info)
PROJECT = "[project]\nname = '{}'\nversion = '1'\nrequires-python = '>=" + SERIES + "'\ndependencies = [{}]\n"
EXPLICIT = "[[tool.uv.index]]\nname = 'own'\nurl = 'OWN'\nexplicit = true\n"


@pytest.fixture
def private(user):
    """The user's package is on a private index, and a stranger's of the same name on the public one."""
    user.own.add(RELEASES)
    user.public.add(STRANGERS, about="Summary: Something else\n")
    yield user
    assert not user.public.downloads


def test_pip_with_its_own_settings_a_constraint_and_an_extra(private):
    for version, source in RELEASES.items():
        about = f"Provides-Extra: binary\nRequires-Dist: wobbly-binary=={version}; extra == 'binary'\n"
        private.own.add({version: "from wobbly_binary import work\n"}, about=about)
        private.own.add({version: source}, "wobbly-binary")
    shutil.rmtree(private.public.folder / "wobbly")
    private.venv("wobbly-1.1", "wobbly_binary-1.1")
    private.write(".venv/pip.conf", "[install]\nindex-url = OWN\n")
    private.write("pins.txt", "# for all\r\nWobbly==1.1  # why\r\nother==1")
    private.variables |= {"PIP_CONSTRAINT": "pins.txt", "PIP_PREFIX": "elsewhere"}
    cure = private.cured()
    assert cure["pins"] == {"wobbly": "1.2", "wobbly-binary": "1.2"}
    assert cure["command"].endswith("install 'wobbly[binary]==1.2'")
    assert b"\r\nWobbly==1.2  # why\r\n" in (private.project / "pins.txt").read_bytes()


@heavy
@pytest.mark.parametrize(("installer", "password"), [("pip", "hunter2"), ("uv", "${TOKEN}")])
def test_an_index_with_a_password_in_a_requirements_file(private, installer, password):
    url = private.own.lock("hunter2").replace("hunter2", password)
    private.variables["TOKEN"] = "hunter2"
    private.write("requirements.txt", f"\ufeff--index-url {url}\r\nuser\r\n")
    private.own.add({"1": ""}, "user", about="Requires-Dist: wobbly\n")
    shutil.rmtree(private.public.folder / "wobbly")
    private.venv("wobbly-1.1", "user-1", installer=installer)
    assert private.cured()["value"] == "1.2" and "hunter2" not in private.last.stdout + private.last.stderr


@heavy
def test_good_takes_nothing_from_an_index_that_lacks_the_installed_release(user):
    user.own.add(RELEASES)
    user.venv("wobbly-1.1")
    user.public.add({"1.0": GOOD})
    user.write("old.txt", "wobbly==1.0\n")
    investigation = user.investigate(options=["--good", "old.txt"])
    assert not investigation["cures"] and "for wobbly, the index does not have" in said(investigation)


@heavy
def test_good_does_not_judge_what_the_job_did_not_load(user):
    user.public.add({"1.0": GOOD, "1.1": BAD})
    user.venv("wobbly-1.1", installer="uv")
    user.write("old.txt", "wobbly==1.0\n")
    investigation = user.investigate(user.python, "-I", "job.py", options=["--good", "old.txt", "--in-place"])
    assert "was not tried with 1 package as in old.txt: the job did not load it" in said(investigation)


def test_a_uv_workspace_with_an_explicit_index_behind_a_marker(private):
    sources = (
        """[{index = "own", marker = "sys_platform == 'linux'"}, {index = "mac", marker = "sys_platform == 'x'"}]"""
    )
    other = f"[[tool.uv.index]]\nname = 'mac'\nurl = '{private.public.url}'\nexplicit = true\n"
    workspace = "[tool.uv]\nenvironments = [\"sys_platform == 'linux'\"]\n[tool.uv.workspace]\nmembers = ['app']\n"
    private.write("pyproject.toml", f"{workspace}[tool.uv.sources]\nwobbly = {sources}\n{EXPLICIT}{other}")
    private.write("app/pyproject.toml", PROJECT.format("app", "") + "[dependency-groups]\ndev = ['wobbly==1.1']\n")
    private.write("app/job.py", JOB)
    private.sh("uv sync", folder="app")
    private.own.add({"1.1.1": GOOD}, about="Requires-Dist: unbuilt\n")
    private.public.add_source_only("unbuilt", "1")
    private.variables["UV_FROZEN"] = "1"
    cure = private.cured("uv", "run", "job.py", folder="app")
    assert cure["command"] == "env -u UV_FROZEN uv add --group dev wobbly==1.2"
    assert "wobbly 1.1.1 was not tried" in said(private.report["investigation"])


@heavy
def test_a_uv_script_with_an_index_in_its_header(private):
    header = "/// script\ndependencies = ['wobbly==1.1']\n[[tool.uv.index]]\nurl = 'OWN'\n///\n"
    private.own.add({"1.1.1": BAD})
    private.write("job.py", "".join(f"# {line}\n" for line in header.splitlines()) + JOB)
    private.sh("uv sync --script job.py")
    assert private.cured("uv", "run", "job.py")["command"] == "uv add --script job.py wobbly==1.2"
    assert "wobbly 1.1.1: no-help" in said(private.report["investigation"])


@heavy
def test_uv_stops_at_a_private_index_that_refuses(private):
    private.write("uv.toml", "[[index]]\nurl = 'OWN'\n")
    private.sh("uv venv && uv pip install wobbly==1.1")
    private.own.refuses = True
    assert "401" in said(private.investigate())


@heavy
def test_uv_without_an_index_and_only_builds_of_the_installed_kind(private):
    private.own.add({"2.0+cu128": BAD, "2.1+cpu": GOOD, "2.2+cpu": GOOD, "2.2+cu128": GOOD})
    links = f"[tool.uv]\nno-index = true\nfind-links = ['{private.own.folder}/wobbly']\n"
    private.write("pyproject.toml", PROJECT.format("app", "'wobbly==2.0+cu128'") + links)
    private.sh("uv sync")
    assert private.cured("uv", "run", "job.py")["value"] == "2.2+cu128"
    assert "cpu" not in said(private.report["investigation"])


def poetry_project(user):
    user.write(
        "pyproject.toml",
        f"""
        [tool.poetry]
        package-mode = false
        source = [{{name = "all", url = "{user.public.url}"}}, {{name = "own", url = "OWN", priority = "explicit"}}]
        dependencies = {{python = "^{SERIES}"}}
        [tool.poetry.group.work.dependencies]
        wobbly = {{version = "1.1", source = "own"}}
        """,
    )
    user.venv()
    user.sh("poetry install")


def test_poetry_keeps_to_the_packages_source(private):
    poetry_project(private)
    assert private.cured()["command"] == "poetry add --source own --group work wobbly==1.2"


@pytest.mark.parametrize(
    ("settings", "job"), [("tox.ini", ".tox/py/bin/python job.py"), pytest.param("tox.toml", "tox -e py", marks=heavy)]
)
def test_tox(private, settings, job):
    texts = {
        "tox.ini": "[testenv]\nskip_install = true\nset_env = PIP_INDEX_URL=OWN\ndeps =\n  wobbly==1.1\n"
        "commands = python job.py\n",
        "tox.toml": "[env_run_base]\nskip_install = true\nset_env = {PIP_INDEX_URL = 'OWN'}\ndeps = ['user']\n"
        "commands = [['python', 'job.py']]\n",
    }
    private.own.add({"1": ""}, "user", about="Requires-Dist: wobbly\n")
    (fixed := private.own.folder / "wobbly/wobbly-1.2-py3-none-any.whl").rename(private.home / "later")
    private.write(settings, texts[settings])
    private.sh("tox -e py --notest")
    (private.home / "later").rename(fixed)
    cure = private.cured(*job.split())
    assert cure["command"].endswith("tox run -e py --notest") and "wobbly==1.2" in cure["patch"]
    if job.startswith("tox"):
        private.sh(f"{job} --recreate")


@pytest.fixture
def conda(user):
    """An environment whose Python is this one, and whose `libwobbly` has no Python in it."""
    if "MAMBA_EXE" not in user.variables:
        pytest.skip("needs micromamba")
    for version, body in {"1.1": "return *(volatile int *)0;", "1.2": "return 0;"}.items():
        compiler = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", user.home / "built.so"]
        subprocess.run(compiler, input=f"int work(void) {{ {body} }}", text=True, check=True)
        user.own.add_conda("libwobbly", version, {"lib/libwobbly.so": (user.home / "built.so").read_bytes()})
    user.public.add_conda("libwobbly", "1.3", {"lib/libwobbly.so": b""})
    (user.home / ".condarc").write_text(f"channels: ['{user.own.lock('hunter2')}', '{user.public.url}']\n")
    user.sh('"$MAMBA_EXE" create -y -p ./.venv libwobbly=1.1')
    user.venv()
    user.write("job.py", "import ctypes, sys\nctypes.CDLL(sys.prefix + '/lib/libwobbly.so').work()\n")
    yield user
    assert not user.public.downloads


def test_a_native_library_of_condas(conda):
    conda.write("environment.yml", "name: libwobbly\ndependencies:\n  - libwobbly=1.1=0\n")
    cure = conda.cured()
    assert (cure["name"], cure["value"]) == ("libwobbly", "1.2")
    assert "hunter2" not in conda.last.stdout + conda.last.stderr
    assert "  - libwobbly==1.2\n" in (conda.project / "environment.yml").read_text()


def test_a_release_that_the_job_did_not_load_was_not_tried(conda):
    investigation = conda.investigate(options=["--in-place"])
    assert "libwobbly 1.2 was not tried: the job did not load it." in said(investigation)


@heavy
def test_pips_copy_over_condas_is_replaced_by_condas(user):
    if "MAMBA_EXE" not in user.variables:
        pytest.skip("needs micromamba")
    site = f"lib/python{SERIES}/site-packages"
    files = {"wobbly/__init__.py": GOOD, "wobbly-1.0.dist-info/METADATA": "Name: wobbly\nVersion: 1.0\n"}
    user.own.add_conda("py-wobbly", "1.0", {f"{site}/{name}": text.encode() for name, text in files.items()})
    user.public.add(RELEASES)
    user.sh(f'"$MAMBA_EXE" create -y -p ./.venv --override-channels -c {user.own.url} py-wobbly')
    shutil.rmtree(user.project / ".venv" / site)
    user.sh(f"{sys.executable} -m venv .venv && .venv/bin/pip install wobbly==1.1")
    cure = user.cured()
    assert "pip uninstall -y wobbly && " in cure["command"] and cure["command"].endswith(" py-wobbly==1.0")


@heavy
def test_a_uv_project_that_is_built_and_synced_elsewhere(private):
    backend = "[build-system]\nrequires = ['uv_build']\nbuild-backend = 'uv_build'\n"
    sources = "[tool.uv.sources]\nwobbly = {index = 'own'}\n"
    private.write("pyproject.toml", PROJECT.format("app", "'wobbly==1.1'") + backend + sources + EXPLICIT)
    private.write("src/app/__init__.py", "")
    private.sh("UV_PROJECT_ENVIRONMENT=elsewhere uv sync")
    assert private.cured("elsewhere/bin/python", "job.py")["command"].endswith("elsewhere uv add wobbly==1.2")


@heavy
def test_uv_pip_is_not_used_for_a_package_that_has_a_source(private):
    sources = "[tool.uv.sources]\nwobbly = {index = 'own'}\n"
    private.write("pyproject.toml", PROJECT.format("app", "'wobbly==1.1'") + sources + EXPLICIT)
    private.sh("uv venv && uv pip install -r pyproject.toml")
    assert "gives it a source" in said(private.investigate())


@heavy
def test_two_packages_that_go_back_together_and_one_that_cannot(user):
    for version, source in {"1": GOOD, "2": BAD}.items():
        user.public.add({version: "from core import work\n"}, about=f"Requires-Dist: core=={version}\n")
        user.public.add({version: source}, "core")
        user.public.add({version: ""}, "idle")
    user.public.add({"2": ""}, "gone")
    user.venv("wobbly-2", "core-2", "idle-2", "gone-2")
    user.write("old.txt", "wobbly==1\ncore==1\nidle==1\ngone==1\n")
    assert user.cured(options=["--good", "old.txt"])["pins"] == {"wobbly": "1", "core": "1"}
    assert "gone 1 was left as it is now" in said(user.report["investigation"])


def environment_by(user, tool):
    if tool == "pip":
        user.variables["PIP_INDEX_URL"] = user.own.url
        user.sh(f"{sys.executable} -m venv .venv && .venv/bin/pip install wobbly==1.1")
    elif tool == "poetry":
        poetry_project(user)
    else:
        sources = "[tool.uv.sources]\nwobbly = {index = 'own'}\n"
        user.write("pyproject.toml", PROJECT.format("app", "'wobbly==1.1'") + sources + EXPLICIT)
        user.sh("uv sync")


@heavy
@pytest.mark.parametrize("tool", ["uv", "pip", "poetry"])
def test_without_a_layer_the_tool_installs_into_a_private_folder(private, tool):
    private.own.add({"1.2": ""}, files={"wobbly.pth": "inner\n", "inner/wobbly.py": GOOD})
    environment_by(private, tool)
    private.write(".venv/pip.conf", f"[install]\ntarget = {private.project}/vendored\n")
    private.variables["PYTHONDONTWRITEBYTECODE"] = "1"
    before = private.state()
    (cure,) = private.investigate(options=["--in-place"])["cures"]
    assert cure["command"].endswith("wobbly==1.2") and private.state() == before


@heavy
@pytest.mark.parametrize("tool", ["uv", "pip", "poetry"])
def test_no_source_distribution_is_built(private, tool):
    environment_by(private, tool)
    private.own.add({"1.2": GOOD}, about="Requires-Dist: unbuilt\n")
    for index in (private.own, private.public):
        index.add_source_only("unbuilt", "1")
    private.own.add_source_only("wobbly", "1.3")
    assert "wobbly 1.2 was not tried: it could not be installed" in said(private.investigate())
    assert "/built" not in private.own.asked + private.public.asked
    private.public.asked.clear()


@heavy
@pytest.mark.parametrize("machine", EACH_MEANS)
def test_a_uv_project_of_an_ordinary_user_on_each_machine(world):
    (wheels := world.data / "wheels").mkdir()
    for version, source in RELEASES.items():
        write_wheel(wheels, "wobbly", version, source)
    links = f"[tool.uv]\nno-index = true\nfind-links = ['{wheels}']\n"
    world.write("pyproject.toml", PROJECT.format("app", "'wobbly==1.1'") + links)
    world.write("job.py", JOB)
    world.variables["PATH"] = f"{os.path.dirname(sys.executable)}:{os.defpath}"
    assert world.run("uv", "sync", "--python", sys.executable).returncode == 0
    investigation = world.investigate(".venv/bin/python", "job.py", options=())
    assert [cure["command"] for cure in investigation["cures"]] == ["uv add wobbly==1.2"], said(investigation)


@heavy
def test_pips_usual_index_has_a_strangers_package_with_the_same_releases(user):
    user.own.add(RELEASES, about="Author: Us\n")
    user.venv("wobbly-1.1")
    user.public.add(STRANGERS, about="Author: Them\n")
    assert "wobbly 1.2 was not tried: the index's wobbly seems to be another" in said(user.investigate())


@heavy
@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"PIP_REQUIRE_HASHES": "1", "PIP_INDEX_URL": "OWN"}, "pip is set to require hashes"),
        ({"PIP_INDEX_URL": "OWN"}, "no package index is within reach"),
        ({"PIP_CONSTRAINT": "../pins.txt", "PIP_INDEX_URL": "OWN"}, "pip's constraints ask for wobbly==1.1"),
        ({}, "does not have the installed release"),
    ],
)
def test_why_pip_cannot_try_any(user, variables, words):
    user.own.add(RELEASES)
    user.public.add({"2.0": GOOD})
    user.venv("wobbly-1.1")
    (user.home / "pins.txt").write_text("wobbly==1.1")
    variables = {name: value.replace("..", str(user.home)) for name, value in variables.items()}
    if "reach" in words:
        user.own.close()
    user.variables |= {name: value.replace("OWN", user.own.url) for name, value in variables.items()}
    assert words in said(user.investigate()) and not user.public.downloads


@heavy
def test_a_package_of_the_users_own_is_never_looked_up(user):
    user.public.add(RELEASES)
    site = user.venv("wobbly-1.1")
    (site / "wobbly-1.1.dist-info/direct_url.json").write_text('{"url": "file:///src/wobbly", "dir_info": {}}')
    assert "did not come from an index: wobbly" in said(user.investigate()) and not user.public.asked


@pytest.mark.parametrize(
    ("raised", "is_the_answer"),
    [
        ("ValueError('data must be finite')", True),
        pytest.param("TypeError(\"work() got an unexpected keyword argument 'fast'\")", False, marks=heavy),
        pytest.param("AttributeError('work')", False, marks=heavy),
    ],
)
def test_a_later_release_that_refuses_the_input(user, raised, is_the_answer):
    user.public.add({"1.1": BAD, "1.2": f"def work():\n    raise {raised}\n"})
    user.venv("wobbly-1.1", installer="uv")
    user.investigate()
    found = [each["summary"] for each in user.report["findings"] if each["id"] == "invalid-input"]
    assert found == (["wobbly 1.2 refuses this input: ValueError: data must be finite"] if is_the_answer else [])


def upgraded(user, names):
    """A project in which all of these have changed, and part37 crashes since. Returns the revision before."""
    for name in names:
        user.public.add({"1": "SIZE = 1\n", "2": "SIZE = 0\n"}, name)
    user.write("job.py", "import ctypes, part37\nctypes.string_at(id(None) if part37.SIZE else 8, 4)\n")
    for version in "12":
        user.write("pyproject.toml", PROJECT.format("app", ", ".join(f"'{name}=={version}'" for name in names)))
        user.sh("uv sync && git init -q && git add uv.lock && git -c user.name=a -c user.email=a@b.c commit -qm Lock")
    return user.sh("git rev-parse --short HEAD~").stdout.strip()


@heavy
def test_an_earlier_lock_file_in_git_is_suggested(user):
    revision = upgraded(user, ["part36", "part37"])
    assert f"differs in 2 packages. If that worked, add --good {revision}." in said(user.investigate())


def test_one_culprit_among_fifty_is_put_back(user):
    revision = upgraded(user, [f"part{number:02}" for number in range(50)])
    assert user.cured(options=["--good", revision])["command"] == "uv add part37==1"
    assert user.last.stderr.count("] installing ") <= 12


def test_what_is_good_is_checked_before_the_job_runs(user):
    done = user.segdbg("investigate", "--good", "nowhere", "--", "touch", "ran")
    assert done.returncode == 1 and "no file, no folder, and no git revision" in done.stderr


def other_python(user):
    """A neighbour of this Python's, put on the user's path."""
    for minor in (sys.version_info.minor + 1, sys.version_info.minor - 1):
        for path in (each for each in found_interpreters() if build_of(each) == f"3.{minor}"):
            (user.home / "bin").mkdir()
            os.symlink(path, user.home / f"bin/python3.{minor}")
            user.variables["PATH"] += f":{user.home}/bin"
            return minor
    pytest.skip("needs a neighbouring Python")


# The interpreter itself crashes, on a tuple's item that is not there.
ONLY_HERE = f"""
import ctypes, sys, wobbly
items = tuple([wobbly, 1])
ctypes.memset(id(items) + tuple.__basicsize__, 8, 8 * (sys.version_info[:2] == {sys.version_info[:2]}))
print(repr(items))
"""


@pytest.mark.parametrize("tool", ["uv", pytest.param("pip", marks=heavy), pytest.param("uv pip", marks=heavy)])
def test_a_neighbouring_python(user, tool):
    minor = other_python(user)
    user.public.add({"1.1": GOOD})
    user.write("job.py", ONLY_HERE)
    if tool == "uv":
        user.write("pyproject.toml", PROJECT.format("app", "'wobbly'").replace(SERIES, "3.8"))
        user.sh(f"uv sync --python {sys.executable}")
    else:
        user.venv("wobbly-1.1", installer=tool.split()[0])
    cure = user.cured(*(["uv", "run", "job.py"] if tool == "uv" else []))
    assert cure["kind"] == "python" and cure["value"].startswith(f"3.{minor}.")
