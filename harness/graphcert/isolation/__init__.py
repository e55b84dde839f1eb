"""Running a backend in a worker process, where it can crash or hang without taking the run with it."""
