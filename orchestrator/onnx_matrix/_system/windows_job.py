"""A Windows Job Object that ends its processes when it is closed, or when we die."""

from __future__ import annotations

import ctypes
import struct
import sys
import threading

import psutil

assert sys.platform == "win32"

_EXTENDED_LIMIT_INFORMATION = 9
_EXTENDED_LIMIT_BYTES = 144
_LIMIT_FLAGS_OFFSET = 16
_KILL_ON_JOB_CLOSE = 0x2000
_SET_QUOTA_AND_TERMINATE = 0x0101

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = ctypes.c_void_p


class Job:
    def __init__(self, suspended_pid: int) -> None:
        self._lock = threading.Lock()
        self._handle: ctypes.c_void_p | None = ctypes.c_void_p(_kernel.CreateJobObjectW(None, None))
        limits = ctypes.create_string_buffer(_EXTENDED_LIMIT_BYTES)
        struct.pack_into("<I", limits, _LIMIT_FLAGS_OFFSET, _KILL_ON_JOB_CLOSE)
        process = ctypes.c_void_p(_kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, suspended_pid))
        try:
            if not (
                _kernel.SetInformationJobObject(self._handle, _EXTENDED_LIMIT_INFORMATION, limits, len(limits))
                and _kernel.AssignProcessToJobObject(self._handle, process)
            ):
                error = ctypes.WinError(ctypes.get_last_error())
                _kernel.TerminateProcess(process, 1)
                raise error
        finally:
            _kernel.CloseHandle(process)
        psutil.Process(suspended_pid).resume()

    def close(self) -> None:
        with self._lock:
            if self._handle is not None:
                _kernel.TerminateJobObject(self._handle, 1)
                _kernel.CloseHandle(self._handle)
                self._handle = None
