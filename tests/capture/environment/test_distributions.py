"""Python distributions: what is installed, and whose a library is."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.capture.environment.trees import SITE, Tree


def test_a_wheel_owns_what_its_record_lists_and_nothing_else(tree):
    tree.wheel("Pillow", "10.1", ["PIL/_imaging.so", "pillow.libs/libz-1f.so.1", "PIL/a,b.so", "../../libmkl.so"])
    for path in ("PIL/_imaging.so", "pillow.libs/libz-1f.so.1", "PIL/a,b.so"):
        assert tree.owner(f"{SITE}/{path}") == ("Pillow", "10.1", "pip")
    assert tree.owner("/env/lib/libmkl.so") == ("Pillow", "10.1", "pip")
    for path in (f"{SITE}/PIL/_mine.so", f"{SITE}/_imaging.so", "/env/lib/libmine.so", "/home/u/PIL/_imaging.so"):
        assert tree.owner(tree.write(path)) is None


def test_distributions_that_share_a_folder_are_told_apart(tree):
    tree.wheel("nvidia-cublas-cu12", "12.1", ["nvidia/cublas/libcublas.so"])
    tree.wheel("nvidia-cudnn-cu12", "9.1", ["nvidia/cudnn/libcudnn.so"])
    assert tree.module(f"{SITE}/nvidia/cudnn/libcudnn.so").package == "nvidia-cudnn-cu12"


def test_of_two_wheels_that_list_a_file_the_one_that_wrote_it_last_owns_it(tree):
    tree.wheel("opencv-python", "4.9", {"cv2/cv2.so": "long content"})
    tree.wheel("opencv-python-headless", "4.8", {"cv2/cv2.so": "short"})
    assert tree.module(f"{SITE}/cv2/cv2.so").package == "opencv-python-headless"
    assert tree.module(tree.write(f"{SITE}/cv2/cv2.so", "neither")).package is None


def test_a_stripped_library_keeps_its_owner(tree):
    tree.wheel("a", "1", {"a/_a.so": "with symbols"})
    assert tree.module(tree.write(f"{SITE}/a/_a.so", "without")).package == "a"


def test_links_are_followed_inside_the_root(tree):
    tree.wheel("cached", "1", ["cached/_c.so"], site="/cache/archive/x")
    tree.wheel("linked", "2", ["linked/_l.so"])
    tree.at(f"{SITE}/linked/_l.so").unlink()
    tree.link(f"{SITE}/linked/_l.so", tree.write("/store/linked/_l.so"))
    tree.link("/other", "/env")
    tree.link("/loop", "/loop/loop")
    assert tree.module("/cache/archive/x/cached/_c.so").package == "cached"
    assert tree.module("/store/linked/_l.so").package == "linked"
    assert tree.installation(search_path=["/loop", SITE.replace("/env", "/other")]).packages() == {"linked": "2"}


@pytest.mark.parametrize(
    ("headers", "tracker"),
    [
        ("Home-page: https://a.org\nProject-URL: Bug Tracker, https://a.org/bugs\n", "https://a.org/bugs"),
        ("Project-URL: Homepage, https://a.org\nProject-URL: Source, https://a.org/git\n", "https://a.org/git"),
        ("Project-URL: Debugging, https://a.org/debug\nHome-page: https://a.org\n", "https://a.org"),
        ("Home-page: UNKNOWN\n\nProject-URL: Issues, https://in-the-description.org\n", None),
    ],
)
def test_the_tracker_comes_from_the_metadata(tree, headers, tracker):
    tree.wheel("a", "1", ["a.so"], headers=headers)
    assert tree.module(f"{SITE}/a.so").tracker == tracker


def test_egg_info(tree):
    for name in ("listed", "named"):
        tree.write(f"{SITE}/{name}-1-py3.12.egg-info/PKG-INFO", f"Name: {name}\nVersion: 1")
        tree.write(f"{SITE}/{name}-1-py3.12.egg-info/top_level.txt", f"{name}\n")
    tree.write(f"{SITE}/listed-1-py3.12.egg-info/installed-files.txt", "../listed/_c.so\n")
    tree.write(f"{SITE}/single-2.egg-info", "Name: single\nVersion: 2\n")
    assert tree.owner(f"{SITE}/listed/_c.so") == ("listed", "1", "pip")
    assert tree.owner(f"{SITE}/named/_c.so") == ("named", "1", "pip")
    assert tree.owner(f"{SITE}/listed/mine.so") is None
    assert tree.installation().packages() == {"listed": "1", "named": "1", "single": "2"}


def test_a_source_tree_counts_only_once_it_is_installed(tree):
    tree.write("/p/my_lib.egg-info/PKG-INFO", "Name: my-lib\nVersion: 3\n")
    tree.write("/p/my_lib.egg-info/top_level.txt", "my_lib\n")
    assert tree.owner("/p/my_lib/_c.so", search_path=["/p", SITE]) is None
    assert tree.installation(search_path=["/p"]).packages() == {}
    tree.write(f"{SITE}/my-lib.egg-link", "/p\n.")
    assert tree.owner("/p/my_lib/_c.so") == ("my-lib", "3", "pip")
    assert tree.installation().packages() == {"my-lib": "3"}


@pytest.mark.parametrize(
    ("hook", "content", "library"),
    [
        ("_fast.pth", "/my p\n", "fast/_c.so"),
        ("_fast.pth", "/my p\n", "other_name/_c.so"),
        ("_fast.pth", "/my p/src\n", "src/other/_c.so"),
        ("__editable___fast_finder.py", "MAPPING = {'fast': '/my p/fast'}", "fast/_c.so"),
        ("__editable___fast_finder.py", "MAPPING = {'_c': '/my p/_c'}", "_c.cpython-312.so"),
        ("_editable_impl_fast.py", "F.map_module('fast', '/my p/fast/__init__.py')", "fast/_c.so"),
        ("_fast_editable_loader.py", "install('fast', '/my p/build/cp312', '/my p', '/')", "build/cp312/_c.so"),
    ],
)
def test_an_editable_install_owns_only_what_it_makes_importable(tree, hook, content, library):
    metadata = tree.wheel("fast", "0.1", {"start.pth": "import sys", hook: content})
    tree.write(f"{metadata}/direct_url.json", json.dumps({"url": "file:///my%20p", "dir_info": {"editable": True}}))
    tree.write("/my p/other_name/__init__.py")
    tree.write("/my p/tests/__init__.py")
    assert tree.owner(tree.write(f"/my p/{library}")) == ("fast", "0.1", "pip")
    assert tree.module(f"/my p/{library}").editable
    for mine in ("libmine.so", "scratch/libmine.so", "tests/libmine.so", "fast2/_c.so", ".venv/site-packages/x.so"):
        assert tree.owner(tree.write(f"/my p/{mine}")) is None


def test_the_first_on_the_path_wins_and_leftovers_give_no_version(tree):
    tree.wheel("My.Lib", "2", [], site="/first")
    tree.wheel("my-lib", "1", [])
    tree.wheel("~umpy", "1", [])
    tree.wheel("twice", "1.9", [])
    tree.wheel("twice", "1.10", [])
    assert tree.installation(search_path=["", "/first", SITE]).packages() == {"My.Lib": "2", "twice": None}


@pytest.mark.parametrize("started", ["/env/bin/python", "bin/python", "python"])
def test_without_sys_path_the_venv_is_found_from_how_python_was_started(tree, started):
    tree.wheel("inside", "1", [])
    tree.wheel("system", "1", [], site="/usr/lib/python3/dist-packages")
    tree.link("/env/bin/python", tree.write("/usr/bin/python3.12"))
    tree.write("/env/pyvenv.cfg", "include-system-site-packages = false\n")
    environ = {"PATH": "/none:/env/bin:/usr/bin", "PWD": "/env", "VIRTUAL_ENV": "/env"}
    options = {"search_path": [], "executable": "/usr/bin/python3.12", "environ": environ}
    assert tree.installation(argv0=started, **options).packages() == {"inside": "1"}
    assert tree.installation(argv0="/usr/bin/python3", **options).packages() == {"system": "1"}


def test_missing_metadata_gives_null(tree):
    metadata = tree.wheel("a", "1", ["a/_c.so"])
    tree.at(f"{metadata}/METADATA").unlink()
    os.mkfifo(tree.at(f"{metadata}/METADATA"))
    assert tree.owner(f"{SITE}/a/_c.so") == ("a", None, "pip")
    tree.at(f"{metadata}/RECORD").unlink()
    assert tree.owner(f"{SITE}/a/_c.so") is None


@given(name=st.sampled_from(["METADATA", "RECORD", "INSTALLER", "direct_url.json"]), junk=st.binary(max_size=40))
def test_damaged_metadata_never_raises_or_invents(tmp_path_factory, name, junk):
    tree = Tree(tmp_path_factory.mktemp("root"))
    metadata = tree.wheel("a", "1", ["a/_c.so", "a.pth"])
    tree.write(f"{metadata}/{name}", junk)
    assert tree.owner(f"{SITE}/a/_c.so") in (None, ("a", None, "pip"), ("a", "1", "pip"))
    assert tree.owner("/mine.so") is None


@pytest.mark.parametrize(
    ("version", "file", "expected"),
    [
        ("1.1", "shapes/core.so", "py-shapes=1.0"),
        ("1.0", "shapes.libs/libgeo.so", "py-shapes=1.0"),
        ("1.0", "shapes/core.so", None),  # conda's own, which names pip as its installer
    ],
)
def test_a_package_of_condas_that_pip_has_written_too(tree, version, file, expected):
    listed = [f"{SITE.removeprefix('/env/')}/{name}" for name in ("Shapes-1.0.dist-info/RECORD", "shapes/core.so")]
    tree.write("/env/conda-meta/py-shapes-1.0-h0_0.json", json.dumps({"files": listed}))
    for name, its_file in (("shapes", file), ("only-pips", "only/core.so")):
        tree.write(f"{tree.wheel(name.title(), version, [its_file])}/INSTALLER", "pip\n")
    assert tree.module(f"{SITE}/{file}").conda_package == expected
    assert tree.module(f"{SITE}/only/core.so").conda_package is None
