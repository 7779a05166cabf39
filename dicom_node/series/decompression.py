"""Decompressing one frame.

This module is also a pydicom decoder plugin. Those that pydicom has hold Python's global lock as
they decode, so threads would gain nothing.
"""

import math
from collections.abc import Callable
from typing import Any

import imagecodecs
from openjpeg.utils import get_parameters
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels.decoders.base import DecodeRunner, get_decoder
from pydicom.pixels.utils import _get_jpg_parameters

from dicom_node.series import lossless_jpeg
from dicom_node.series.files import BadImage
from pipelines.geometry.volume import Array

_PLUGIN = "imagecodecs"

# Not lossy JPEG: each decoder rounds it in its own way, which would change the stored hashes.
_CODECS: dict[uid.UID, Callable[[bytes], Array]] = {
    **dict.fromkeys((uid.JPEGLossless, uid.JPEGLosslessSV1), lossless_jpeg.decode),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, imagecodecs.jpegls_decode),
    **dict.fromkeys(
        (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K),
        imagecodecs.jpeg2k_decode,
    ),
}


def decompressed(encoded: bytes, syntax: uid.UID, options: dict[str, Any]) -> Array:
    # A decoder makes room for the size that the compressed frame itself claims.
    if syntax in uid.JPEG2000TransferSyntaxes:
        claim = get_parameters(encoded)
        claimed = int(claim["rows"]) * int(claim["columns"]) * int(claim["samples_per_pixel"])
    else:
        jpeg = _get_jpg_parameters(encoded)
        claimed = math.prod(jpeg.get(side, 1) for side in ("height", "width", "components"))
    if claimed > options["rows"] * options["columns"] * options["samples_per_pixel"]:
        raise BadImage("its compressed frame claims more pixels than its header describes")
    plugin, options = _PLUGIN if syntax in _CODECS else "", options | {"number_of_frames": 1}
    return get_decoder(syntax).as_array(
        encapsulate([encoded]), index=0, decoding_plugin=plugin, **options
    )[0]


def is_available(syntax: str) -> bool:
    """pydicom asks this of a plugin."""
    return syntax in _CODECS


def _decode_frame(encoded: bytes, runner: DecodeRunner) -> memoryview:
    pixels = _CODECS[runner.transfer_syntax](encoded)
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    return pixels.data


for _syntax in _CODECS:
    get_decoder(_syntax).add_plugin(_PLUGIN, (__name__, _decode_frame.__name__))
