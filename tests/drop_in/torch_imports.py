"""Imports PyTorch, and prints which library gives each NCCL name that its libraries import."""

import ctypes
import subprocess
from pathlib import Path

import torch


class Place(ctypes.Structure):
    _fields_ = [("library", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3)]


def names(library, kind):
    command = ["nm", "-D", "--format=just-symbols", kind, library]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {name for name in listing.split() if "nccl" in name.lower()}


libraries = list((Path(torch.__file__).parent / "lib").glob("*.so"))
imported = set().union(*(names(each, "--undefined-only") for each in libraries))
own = set().union(*(names(each, "--defined-only") for each in libraries))
process = ctypes.CDLL(None)
for name in sorted(imported - own):
    place = Place()
    process.dladdr(getattr(process, name), ctypes.byref(place))
    print(name, place.library.decode())
