"""One device's memory."""

from graphcert.toolkit import Array


class MachineError(RuntimeError):
    """The compiled program asked for something that the machine cannot do."""


class Device:
    """One chip, with its own memory."""

    def __init__(self, number: int, limit: int) -> None:
        self.number, self._limit = number, limit
        self._tensors: dict[str, Array] = {}
        self.used = self.peak = 0

    def __getitem__(self, name: str) -> Array:
        if name not in self._tensors:
            raise MachineError(f"{name} is not on device {self.number}")
        return self._tensors[name]

    def __setitem__(self, name: str, value: Array) -> None:
        used = self.used + value.nbytes - (self._tensors[name].nbytes if name in self._tensors else 0)
        if used > self._limit:
            raise MachineError(f"device {self.number} is out of memory")
        self._tensors[name], self.used, self.peak = value, used, max(self.peak, used)

    def free(self, name: str) -> None:
        self.used -= self._tensors.pop(name).nbytes
