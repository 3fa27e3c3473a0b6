"""Makes a real ONNX Runtime misbehave, in the way that the model's file is named after."""

import ctypes
import os
import subprocess
import sys
import time

import onnxruntime

Real = onnxruntime.InferenceSession
poisoned = False


def leave_a_child(path):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    with open(path + ".pids", "a") as file:
        print(os.getpid(), child.pid, file=file)


class Session(Real):
    def __init__(self, path, options, **more):
        global poisoned
        # Bytes have no name.
        self.path, self.act = path, os.path.basename(path).removesuffix(".onnx") if isinstance(path, str) else ""
        if self.act == "exit":
            os._exit(0)
        if self.act == "victim" and poisoned:
            os.abort()
        if self.act == "profiler" and options.enable_profiling:
            os.abort()
        if self.act == "sequential" and options.execution_mode == onnxruntime.ExecutionMode.ORT_PARALLEL:
            os.abort()
        if self.act == "secret":
            raise RuntimeError(f"no licence from {os.environ['UV_INDEX_SPARE_URL']} {os.environ.get('MY_TOKEN')}")
        if self.act == "unstarted":
            more["providers"] = ["CPUExecutionProvider"]
        poisoned |= self.act == "poison"
        super().__init__(path, options, **more)

    def run(self, *arguments):
        if self.act in ("children", "hang"):
            leave_a_child(self.path)
        if self.act == "hang":
            # PyDLL keeps the GIL, as a hang in native code does.
            ctypes.PyDLL("kernel32").Sleep(600_000) if os.name == "nt" else ctypes.PyDLL(None).sleep(600)
        if self.act == "flood":
            for _ in range(500):
                os.write(1, b"x" * 100_000)
        if self.act == "memory":
            self.hoard = b"x" * 900_000_000
            time.sleep(30)
        if self.act == "changing":
            with open(self.path, "ab") as file:
                file.write(b"\x32\x01a")
        if self.act.startswith("slow"):
            time.sleep(0.4)
        if self.act == "crowded":
            self.inside = inside = getattr(self, "inside", 0) + 1
            time.sleep(0.0005)
            self.inside -= 1
            return [output + (inside > 1) for output in super().run(*arguments)]
        if self.act == "cache" and len(kept := self.__dict__.setdefault("kept", [])) < 300:
            kept.append(os.urandom(50_000))
        if self.act == "scores" and onnxruntime.__version__ != "1.24.4":
            return [output * 50 - 7 for output in super().run(*arguments)]
        if self.act == "scores":
            return [output[:, ::-1] for output in super().run(*arguments)]
        return self.provoked(*arguments) if self.act.startswith(("probe", "large")) else super().run(*arguments)

    def provoked(self, names, feed):
        x, self.most_rows = feed["x"], max(getattr(self, "most_rows", 0), len(feed["x"]))
        if self.act == "probe-crash" and (len(x) == 3 or (x != x).any()):
            os.abort()
        if self.act == "probe-hang" and (x != x).any():
            time.sleep(600)
        if self.act == "probe-first-wins":
            feed = self.__dict__.setdefault("first", {"x": x.copy()})
        [y] = super().run(names, feed)
        if self.act.startswith("large") and len(x) > 2000 and onnxruntime.__version__ != "1.24.4":
            if self.act == "large-crash":
                os.abort()
            time.sleep(600 * (self.act == "large-hang"))
            return [y + 1]
        return [y + 1] if self.act == "probe-shrunk" and len(x) < self.most_rows else [y]

    def __del__(self):
        if self.act == "teardown":
            os.abort()


onnxruntime.InferenceSession = Session
