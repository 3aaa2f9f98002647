"""These functions build what a guest boots from, without root and without mounting anything.

The system disk holds Debian's packages, unpacked, and the libraries of the running environment. It
is kept between runs, in $CASSTORE_TEST_GUESTS or else the temp folder. The code disk holds the
working tree, and is made for each run.
"""

import compileall
import fcntl
import hashlib
import importlib.metadata
import os
import py_compile
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from packaging.requirements import Requirement

CHECKOUT = Path(__file__).parents[2]

PYTHON = f"python3.{sys.version_info.minor}"
"""The guest runs the host's compiled libraries, so it needs the same version of Python."""

PACKAGES = (
    *("linux-image-cloud-amd64", "busybox-static", "kmod", "iproute2", "netbase"),
    *("nfs-kernel-server", "e2fsprogs", "xfsprogs", "btrfs-progs", "libstdc++6", PYTHON),
)
LIBRARIES = ("blake3", "lmdb", "numpy", "pyfastcdc", "pytest", "pyyaml", "urllib3", "zstandard")
SITE = "usr/lib/python3/dist-packages"

# What the kernel needs to find its disks, in the order in which it must load them.
BOOT_MODULES = (
    *("virtio_ring", "virtio", "virtio_pci_legacy_dev", "virtio_pci_modern_dev"),
    *("virtio_pci", "virtio_blk"),
)
INIT = f"""#!/busybox sh
set -e
for module in {" ".join(BOOT_MODULES)}; do
    [ ! -e /$module.ko ] || /busybox insmod /$module.ko
done
/busybox mount -t devtmpfs dev /dev
/busybox mount -t ext4 -o ro /dev/vda /root
/busybox mount -t ext4 -o ro /dev/vdb /root/code
/busybox mount -t devtmpfs dev /root/dev
/busybox mount -t proc proc /root/proc
/busybox mount -t sysfs sys /root/sys
for folder in dev/shm mnt run tmp var; do
    /busybox mkdir -p /root/$folder
    /busybox mount -t tmpfs tmpfs /root/$folder
done
export PATH=/usr/sbin:/usr/bin:/sbin:/bin PYTHONPATH=/code OPENBLAS_NUM_THREADS=1 HOME=/var/tmp
exec /busybox switch_root /root /usr/bin/{PYTHON} -m tests.guests.inside.agent
"""
FILES = {
    "etc/passwd": "root:x:0:0::/:\n_rpc:x:100:100::/:\nuser:x:1000:1000::/var/tmp:\n",
    "etc/group": "root:x:0:\nuser:x:1000:\n",
    "etc/hosts": "127.0.0.1 localhost\n",
}


def is_offered():
    """Say whether apt knows this host's version of Python."""
    return subprocess.run(["apt-cache", "show", PYTHON], capture_output=True).returncode == 0


@contextmanager
def unless_built(folder):
    """Yield whether the caller must fill `folder`. Of several processes, only one is told to."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (is_built := (folder / "done").exists()):
            shutil.rmtree(folder, ignore_errors=True)  # an earlier build was cut short
            folder.mkdir()
        yield not is_built
        (folder / "done").touch()


def system():
    """Return a folder that holds the files `kernel`, `initrd` and `disk`."""
    default = f"{tempfile.gettempdir()}/casstore-guests-{os.getuid()}"
    versions = [PYTHON, *map(importlib.metadata.version, _libraries())]
    key = hashlib.sha256(Path(__file__).read_bytes() + " ".join(versions).encode()).hexdigest()
    folder = Path(os.environ.get("CASSTORE_TEST_GUESTS") or default) / key[:12]
    with unless_built(folder) as must_build:
        if must_build:
            with tempfile.TemporaryDirectory(dir=folder) as work:
                _build_system(Path(work), folder)
    return folder


def make_code_disk(disk):
    with tempfile.TemporaryDirectory(dir=disk.parent) as work:
        for name in ("casstore", "tests/guests", "tests/rigs", "tests/support"):
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(CHECKOUT / name, f"{work}/{name}", ignore=ignore)
        for name in ("pyproject.toml", "tests/__init__.py"):
            shutil.copy(CHECKOUT / name, f"{work}/{name}")
        _compile(work, work, "/code")
        _make_disk(work, disk, "64M")


def _build_system(work, folder):
    root = work / "root"
    for name in ("code", "dev", "mnt", "proc", "run", "sys", "tmp", SITE):
        (root / name).mkdir(parents=True)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda deb: _run("dpkg-deb", "--extract", deb, root), _download(work)))
    for name, text in FILES.items():
        (root / name).write_text(text)
    for library in _libraries():
        _copy_library(library, root / SITE)
    for name in (f"usr/lib/{PYTHON}", SITE):
        _compile(root / name, root, "/")
    [kernel] = root.glob("boot/vmlinuz-*")
    shutil.move(kernel, folder / "kernel")
    busybox = next(root.glob("**/bin/busybox"))
    _run(busybox, "depmod", "-b", root, kernel.name.removeprefix("vmlinuz-"))
    _make_initrd(root, busybox, work / "initrd", folder / "initrd")
    _make_disk(root, folder / "disk", "1G")


def _download(work):
    """Fetch the packages and all that they need, from where this host's apt would."""
    (work / "debs/partial").mkdir(parents=True)
    options = {
        "Dir::State::status": os.devnull,  # as if nothing were installed
        "Dir::Cache::archives": work / "debs",
        "Dir::Cache::pkgcache": "",
        "Debug::NoLocking": "true",
    }
    flags = [f"-o{name}={value}" for name, value in options.items()]
    _run(
        "apt-get", "install", "-y", "--download-only", "--no-install-recommends", *flags, *PACKAGES
    )
    return sorted(work.glob("debs/*.deb"))


def _libraries(names=LIBRARIES):
    """Return these installed libraries and all that they require, in order of name."""
    found = set(names)
    for name in names:
        needs = map(Requirement, importlib.metadata.requires(name) or ())
        needed = [each.name for each in needs if not each.marker or each.marker.evaluate()]
        found.update(_libraries(needed))
    return sorted(found)


def _copy_library(name, site):
    for file in importlib.metadata.files(name):
        if not {"..", "tests", "__pycache__"} & set(file.parts):
            (site / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file.locate(), site / file)


def _compile(folder, root, mount_point):
    """Compile on the host, which is far faster than the guest."""
    compileall.compile_dir(
        folder,
        quiet=2,
        workers=0,
        rx=re.compile(r"/(distutils|f2py|lexers|lib2to3|test)/"),  # large, and hardly used
        stripdir=str(root),
        prependdir=mount_point,
        invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
    )


def _make_initrd(root, busybox, work, initrd):
    for name in ("dev", "root"):
        (work / name).mkdir(parents=True)
    shutil.copy(busybox, work)
    for module in root.glob("**/modules/*/kernel/drivers/**/virtio*.ko"):
        if module.stem in BOOT_MODULES:
            shutil.copy(module, work)
    (work / "init").write_text(INIT)
    (work / "init").chmod(0o755)
    names = "\n".join(os.listdir(work)).encode()
    initrd.write_bytes(_run(busybox, "cpio", "-o", "-H", "newc", input=names, cwd=work))


def _make_disk(folder, disk, size):
    _run("chmod", "-R", "a+rX", folder)
    _run("mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", folder, disk, size)


def _run(*command, **options):
    done = subprocess.run(command, capture_output=True, **options)
    assert done.returncode == 0, f"{command[0]} failed: {done.stderr.decode()}"
    return done.stdout
