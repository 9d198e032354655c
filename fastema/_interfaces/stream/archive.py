"""A stream's saved state as bytes: a ZIP file of a JSON header and raw arrays, with a checksum."""

import io
import json
import zipfile
import zlib

import numpy as np

from fastema._containers.base import is_column
from fastema._data.arrays import Array
from fastema._data.durations import is_duration, seconds_in
from fastema._interfaces.stream.codec import decoded, encoded
from fastema._interfaces.stream.keys import objects, shown
from fastema._interfaces.stream.saved import State, check_format, damage_reported

_HEADER = "stream.json"
_DIGITS = 8  # of the checksum, which is the file's comment and so its last bytes
_DTYPES = ("<f8", "<f4", "<i8", "|u1")
_SEPARATOR = "\0"


def _checksum(data: memoryview) -> bytes:
    """ZIP's own checksums leave out its names and sizes."""
    return b"%08x" % zlib.crc32(data[:-_DIGITS])


def _packed_keys(keys: Array) -> State:
    """Integers and text, which are most keys, go in one array."""
    if keys.dtype != object:
        return {"integers": keys}
    listed = keys.tolist()
    if set(map(type, listed)) == {str}:
        text = _SEPARATOR.join(listed)
        if text.count(_SEPARATOR) == len(keys) - 1:  # no key holds it
            return {"text": np.frombuffer(text.encode("utf-8", "surrogatepass"), np.uint8)}
    return {"any": listed}


def _unpacked_keys(packed: State) -> Array:
    if "integers" in packed:
        return packed["integers"]
    if "text" in packed:
        return objects(packed["text"].tobytes().decode("utf-8", "surrogatepass").split(_SEPARATOR))
    return objects(packed["any"])


def _zipped(state: State) -> bytes:
    arrays: dict[str, Array] = {}

    def described(value: object, path: str) -> object:
        if isinstance(value, dict):
            return {name: described(part, f"{path}/{name}") for name, part in value.items()}
        if isinstance(value, np.ndarray):
            arrays[path] = np.require(value, value.dtype.newbyteorder("<"), "C")
            return ["array", arrays[path].dtype.str, value.shape]
        return encoded(value)

    header, buffer = json.dumps(described(state, "arrays")), io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = bytes(_DIGITS)
        archive.writestr(zipfile.ZipInfo(_HEADER), header)
        for path, array in arrays.items():
            archive.writestr(zipfile.ZipInfo(path), array.reshape(-1).view(np.uint8).data)
    with buffer.getbuffer() as data:
        data[-_DIGITS:] = _checksum(data)
    return buffer.getvalue()


def _unzipped(data: bytes) -> State:
    """Nothing is allocated that the bytes do not hold."""
    if _checksum(memoryview(data)) != data[-_DIGITS:]:
        raise ValueError("its checksum is wrong, or it is not what save() returned")

    def member(path: str) -> bytes:
        if archive.getinfo(path).compress_type != zipfile.ZIP_STORED:
            raise ValueError(f"{path} is compressed")
        return archive.read(path)

    def built(value: object, path: str) -> object:
        if isinstance(value, dict):
            return {name: built(part, f"{path}/{name}") for name, part in value.items()}
        if not (isinstance(value, list) and value[0] == "array"):
            return decoded(value)
        _, dtype, shape = value
        if dtype not in _DTYPES:
            raise ValueError(f"{path} has the dtype {dtype!r:.20}")
        return np.frombuffer(member(path), dtype).reshape(shape)

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > len(data):
                raise ValueError("its parts are larger than the whole")
            return dict(built(json.loads(member(_HEADER)), "arrays"))  # type: ignore[call-overload]
    except (zipfile.BadZipFile, EOFError, RuntimeError, OSError) as error:
        raise ValueError(error) from None


def _plain(name: str, value: object) -> object:
    """A setting in types that can be saved, with the same meaning."""
    if is_duration(value) and not isinstance(value, str):
        attoseconds = int(seconds_in(name, value) * 10**18)
        return f"{attoseconds // 10**9}.{attoseconds % 10**9:09} ns"
    if isinstance(value, np.float16 | np.float32):
        return float(str(value))
    if type(value) is list:
        return [_plain(name, item) for item in value]
    return np.asarray(value).tolist() if is_column(value) else shown(value)


def dumps(state: State, arguments: State) -> bytes:
    """`state` has the keys as an array, and `arguments` are those of the stream's constructor."""
    past = state["past"] and state["past"] | {"keys": _packed_keys(state["past"]["keys"])}
    value = np.asarray(state["value"]) if past else None
    settings = {name: _plain(name, given) for name, given in arguments.items()}
    settings["average"] = state["settings"]["average"]
    return _zipped(state | {"settings": settings, "past": past, "value": value})


def loads(data: object) -> State:
    """Undo `dumps`. The settings are then the operator's name as "average", and the arguments."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"data must be the bytes that save() returned, got {type(data).__name__}")
    with damage_reported():
        state = _unzipped(bytes(data))
    check_format(state)
    with damage_reported():
        if state["past"] is not None:
            state["past"]["keys"] = _unpacked_keys(state["past"]["keys"])
    return state
