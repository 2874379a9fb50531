"""conda, dpkg and rpm."""

import json
import shutil
import subprocess

import pytest

from tests.capture.environment.trees import SITE


def test_conda(tree):
    for prefix, version in (("/conda", "1.2"), ("/conda/envs/e", "1.3")):
        record = {"depends": [], "files": ["lib/libz.so.1"], "paths_data": {}}
        tree.write(f"{prefix}/conda-meta/lib-zlib-{version}-h1_0.json", json.dumps(record))
        tree.write(f"{prefix}/conda-meta/cut-1-0.json", "{")
    assert tree.owner("/conda/envs/e/lib/libz.so.1") == ("lib-zlib", "1.3", "conda")
    assert tree.owner("/conda/envs/e/lib/libz.so") is None


def test_a_distribution_that_conda_installed_keeps_its_python_name(tree):
    tree.write(f"{tree.wheel('torch', '2.1', ['torch/_C.so'])}/INSTALLER", "conda\n")
    assert tree.owner(f"{SITE}/torch/_C.so") == ("torch", "2.1", "conda")


def test_dpkg_with_merged_usr(tree):
    tree.write("/var/lib/dpkg/info/zlib1g:amd64.list", "/.\n/lib\n/lib/libz.so.1\n")
    tree.write("/var/lib/dpkg/info/python3-minimal.list", "/usr/bin/python3.11\n")
    stanza = "Package: zlib1g\nArchitecture: {}\nVersion: {}\nHomepage: https://zlib.net\n\n"
    tree.write("/var/lib/dpkg/status", stanza.format("i386", "0.9") + stanza.format("amd64", "1:1.2"))
    library = tree.write("/usr/lib/libz.so.1")
    assert tree.owner(library) is None
    tree.link("/lib", "usr/lib")
    assert tree.owner(library) == tree.owner("/lib/libz.so.1") == ("zlib1g", "1:1.2", "dpkg")
    assert tree.module(library).tracker == "https://zlib.net"
    assert tree.owner("/usr/bin/python3.11") == ("python3-minimal", None, "dpkg")
    assert tree.owner(tree.write("/usr/lib/libmine.so")) is None


SPEC = """
Name: quick
Version: 2.5
Release: 3.el9
Summary: s
License: MIT
URL: https://example.org/quick
BuildArch: noarch
%description
%install
mkdir -p %{buildroot}/lib64
touch %{buildroot}/lib64/libquick.so.2
%files
/lib64/libquick.so.2
"""


@pytest.mark.skipif(not shutil.which("rpmbuild"), reason="needs rpm")
def test_rpm(tree, tmp_path):
    (tmp_path / "quick.spec").write_text(SPEC)
    subprocess.run(["rpmbuild", "--quiet", "-bb", "-D", f"_topdir {tmp_path}", tmp_path / "quick.spec"], check=True)
    (package,) = tmp_path.glob("RPMS/*/*.rpm")
    database = tree.at("/var/lib/rpm")
    subprocess.run(["rpm", "--dbpath", database, "--install", "--justdb", "--nodeps", package], check=True)
    library = tree.write("/usr/lib64/libquick.so.2")
    tree.link("/lib64", "usr/lib64")
    assert tree.owner(library) == ("quick", "2.5-3.el9", "rpm")
    assert tree.module(library).tracker == "https://example.org/quick"
    assert tree.owner(tree.write("/usr/lib64/libmine.so")) is None
