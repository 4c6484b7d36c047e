"""Reading back what an offline W&B run wrote."""

import struct

from ood_icu.reporting.tracking.session import load_wandb


def records(path):
    """A .wandb file is a LevelDB log: after a header, chunks of 7 + n bytes in 32 kB blocks."""
    load_wandb()
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pending = path.read_bytes(), 7, b""
    while at < len(data):
        if (left := -at % 32768) and left < 7:
            at += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pending += data[at + 7 : at + 7 + length]
        at += 7 + length
        if kind in (1, 4):  # a whole record, or its last part
            yield Record.FromString(pending)
            pending = b""
