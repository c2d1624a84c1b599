import google_crc32c

_MASK_DELTA = 0xA282EAD8


def masked_crc(content: bytes) -> int:
    """The checksum in TensorFlow's checkpoints and event files."""
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF
