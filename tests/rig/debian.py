"""A clean Debian root, for trying the image and the deb where nothing else is installed."""

import os
import shutil
import subprocess

from tests.rig.provision import CACHE, exclusively, fetch, unavailable


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            unavailable(program, "install it")


def base_root():
    """Shared between runs: copy it, and do not change it."""
    if os.geteuid():
        unavailable("a Debian root", "run the tests as root")
    root = CACHE / "trixie-base"
    with exclusively("trixie-base"):
        if not root.exists():
            require("debootstrap")
            draft = root.with_suffix(".partial")
            shutil.rmtree(draft, ignore_errors=True)
            if (done := fetch("debootstrap", "--variant=minbase", "trixie", draft)).returncode:
                unavailable("a Debian root", f"debootstrap failed: {done.stderr[-500:]}")
            draft.rename(root)
    return root


def copy_of_base_root(folder):
    subprocess.run(["cp", "-a", "--reflink=auto", base_root(), folder], check=True)
    return folder
