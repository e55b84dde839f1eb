"""A backend with devices that notice being shared. It writes what happens to them into a log."""

import ctypes
import os
import time
from pathlib import Path

from graphcert import Description
from graphcert_backends.reference import Reference


class Card:
    """While a file `stall` or `crash` is in the folder, the next model with a Cast to uint8 takes it and does so."""

    def __init__(self, folder: str, count: int = 1, version: str = "1"):
        self.folder, self.count, self.version, self.mine = Path(folder), count, version, []

    def describe(self):
        described = Reference().describe()
        devices = [f"card{index}" for index in range(self.count)]
        return Description(
            version=self.version, devices=devices, features=described.features, numerics=described.numerics
        )

    def use(self, devices):
        for name in self.mine:
            (self.folder / name).unlink()
        for name in devices:
            (self.folder / name).touch(exist_ok=False)
        self.mine = devices
        self.log("use", *devices)

    def reset(self, devices):
        for name in devices:
            (self.folder / name).unlink(missing_ok=True)
        self.log("reset", *devices)

    def log(self, *words):
        with (self.folder / "log").open("a") as log:
            print(*words, file=log)

    def open(self, program):
        assert len(self.mine) >= program.replicas
        return Reference().open(program)

    def compile(self, model):
        assert self.mine
        if any(each.name == "to" and each.i == 2 for node in model.graph.node for each in node.attribute):
            if self.takes("stall"):
                (self.folder / "pids").write_text(f"{os.getpid()} {os.getppid()}")
                time.sleep(600)
            if self.takes("crash"):
                ctypes.string_at(0)
        return Reference().compile(model)

    def takes(self, name):
        try:
            (self.folder / name).unlink()
        except FileNotFoundError:
            return False
        return True


class SharedCard(Reference):
    def describe(self):
        return Description(devices=["card0"])
