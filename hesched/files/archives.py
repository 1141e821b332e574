"""Zip archives, measured before anything in them is unpacked."""

from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from hesched.support import limits
from hesched.support.errors import require


def members_within(archive: ZipFile, limit: limits.Limit) -> list[ZipInfo]:
    """``limit`` is for all their bytes. zipfile keeps to the sizes that they state, except under bzip2 and LZMA."""
    members = archive.infolist()
    limits.ARCHIVE_FILES.check(len(members))
    limit.check(sum(member.file_size for member in members))
    for member in members:
        limits.NESTING.check(member.filename.count("/"))
        require(
            member.compress_type in (ZIP_STORED, ZIP_DEFLATED),
            f"{member.filename!r} is packed by another method than deflate; pack it again with zip's defaults",
        )
    return members
