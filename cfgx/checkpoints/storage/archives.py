"""The uncompressed zip archives of `torch.save`."""

from __future__ import annotations

import io
import struct
import zipfile
import zlib
from collections.abc import Mapping
from typing import IO

from ..pieces import Part, size_of
from ..spans import FileSpan, gather

_LOCAL_HEADER = struct.Struct("<4s5H3I2H")
_CENTRAL_HEADER = struct.Struct("<4s6H3I5H2I")
_ALIGNMENT = 64
_ZIP64_VERSION, _UTF8_NAMES, _FIRST_DATE = 45, 0x800, 0x21
_SEE_ZIP64 = 0xFFFFFFFF


class _Window(io.RawIOBase):
    """A stretch of a file, as a file of its own."""

    def __init__(self, file: IO[bytes], span: FileSpan) -> None:
        self._file, self._span, self._at = file, span, 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(offset + (0, self._at, self._span.nbytes)[whence], 0)
        return self._at

    def read(self, size: int = -1) -> bytes:
        left = max(self._span.nbytes - self._at, 0)
        self._file.seek(self._span.offset + self._at)
        data = self._file.read(left if size < 0 else min(size, left))
        self._at += len(data)
        return data


class Archive:
    """Its records, named without the folder that holds them all."""

    def __init__(self, span: FileSpan) -> None:
        self._span = span
        with open(span.path, "rb") as file, zipfile.ZipFile(_Window(file, span)) as archive:
            self.records = {record.filename.partition("/")[2]: record for record in archive.infolist()}

    def find(self, name: str) -> FileSpan:
        record = self.records[name]
        at = self._span.offset + record.header_offset
        header = _LOCAL_HEADER.unpack(gather([FileSpan(self._span.path, at, _LOCAL_HEADER.size)]))
        start = at + _LOCAL_HEADER.size + header[-2] + header[-1]
        if header[0] != b"PK\x03\x04" or start + record.file_size > self._span.offset + self._span.nbytes:
            raise zipfile.BadZipFile(f"the header of {name} is damaged")
        return FileSpan(self._span.path, start, record.file_size)

    def read(self, name: str) -> bytearray:
        data = gather([self.find(name)])
        if self.records[name].CRC not in (0, zlib.crc32(data)):
            raise zipfile.BadZipFile(f"the checksum of {name} is wrong")
        return data


def archive_parts(records: Mapping[str, Part]) -> list[Part]:
    """A tensor's checksum is left at 0, as torch's own `set_crc32_options(False)` does. torch reads none."""
    parts: list[Part] = []
    directory = bytearray()
    at = 0
    for name, content in records.items():
        path, size = f"archive/{name}".encode(), size_of(content)
        crc = zlib.crc32(content) if isinstance(content, bytes) else 0
        shared = (_ZIP64_VERSION, _UTF8_NAMES, 0, 0, _FIRST_DATE, crc, _SEE_ZIP64, _SEE_ZIP64, len(path))
        extra = struct.pack("<2H2Q", 1, 16, size, size)
        padding = -(at + _LOCAL_HEADER.size + len(path) + len(extra) + 4) % _ALIGNMENT
        extra += struct.pack("<2sH", b"FB", padding) + bytes(padding)
        header = _LOCAL_HEADER.pack(b"PK\x03\x04", *shared, len(extra)) + path + extra
        places = struct.pack("<2H3Q", 1, 24, size, size, at)
        directory += _CENTRAL_HEADER.pack(
            b"PK\x01\x02", _ZIP64_VERSION, *shared, len(places), 0, 0, 0, 0, _SEE_ZIP64
        )
        directory += path + places
        parts += [header, content]
        at += len(header) + size
    totals = (len(records), len(records), len(directory), at)
    end = struct.pack("<4sQ2H2I4Q", b"PK\x06\x06", 44, _ZIP64_VERSION, _ZIP64_VERSION, 0, 0, *totals)
    end += struct.pack("<4sIQI", b"PK\x06\x07", 0, at + len(directory), 1)
    end += struct.pack("<4s4H2IH", b"PK\x05\x06", 0, 0, 0xFFFF, 0xFFFF, _SEE_ZIP64, _SEE_ZIP64, 0)
    return [*parts, bytes(directory) + end]
