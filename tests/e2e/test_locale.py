"""Settings mean the same in any locale that the calling program has chosen."""

import sys
from pathlib import Path

from tests.support.jobs import run, run_local
from tests.support.rigs import built, missing, require_program

PROGRAM = """
import ctypes, locale, sys

locale.setlocale(locale.LC_ALL, "tr_TR.UTF-8")
assert ctypes.CDLL(None).tolower(ord("I")) != ord("i")
library, comm = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
library.meshcclGetLastError.restype = ctypes.c_char_p
if library.meshcclCommInitFromEnv(ctypes.byref(comm)) != 0:
    sys.exit(library.meshcclGetLastError(None).decode())
library.meshcclCommDestroy(comm)
print("joined")
"""


def test_a_capital_i_in_a_setting_is_read_in_turkish_too(tmp_path):
    if not Path("/usr/share/i18n/locales/tr_TR").exists():
        missing("the package locales is not installed")
    run([require_program("localedef"), "-i", "tr_TR", "-f", "UTF-8", tmp_path / "tr_TR.UTF-8"])
    settings = {"MESHCCL_LOG": "INFO", "MESHCCL_ALGORITHM": "RING", "MESHCCL_TIMEOUT": "2MIN"}
    command = [sys.executable, "-c", PROGRAM, built("libmeshccl.so")]
    result = run_local(2, command, env={"LOCPATH": tmp_path, **settings})
    assert result.stdout.count("joined") == 2
