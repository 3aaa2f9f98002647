"""`doctor` checks the set-up of a `Store` rather than its data."""

import os
import shutil

from ..errors import Error
from ..model.reports import DoctorReport, Finding
from ..model.units import format_size
from .repository import Readable
from .resolver import Resolver

_LITTLE_ROOM = 1 << 30


def doctor(resolver: Resolver, *of_the_host: Finding) -> DoctorReport:
    findings = [*resolver.home.findings(), *of_the_host]
    if os.path.isdir(resolver.root):
        findings.append(_space(resolver.root))
    findings += map(check_mirror, resolver.mirrors)
    return DoctorReport(all(finding.ok for finding in findings), findings)


def _space(root: str) -> Finding:
    total, _, free = shutil.disk_usage(root)
    inodes = os.statvfs(root)
    detail = f"{format_size(free)} free of {format_size(total)}"
    if inodes.f_files and inodes.f_favail < 1000:
        detail += f", and room for only {inodes.f_favail} more files"
    elif free >= min(_LITTLE_ROOM, total // 20):
        return Finding("space", True, detail)
    return Finding("space", False, detail, "run `casstore gc --max-size SIZE`")


def check_mirror(mirror: Readable) -> Finding:
    try:
        state = "answers" if next(mirror.refs(), None) else "answers, and has no refs"
    except (Error, OSError) as error:
        return Finding("mirror", False, str(error), "check its address and your access, or drop it")
    return Finding("mirror", True, f"{mirror.location} {state}")
