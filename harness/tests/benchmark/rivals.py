"""What graphcert is measured against."""

import contextlib
import io
import unittest
import warnings

from meter import metered


def _node_test_class():
    import onnx.backend.test
    import onnxruntime.backend

    onnxruntime.set_default_logger_severity(4)
    with warnings.catch_warnings(action="ignore"):
        return onnx.backend.test.BackendTest(onnxruntime.backend).test_cases["OnnxBackendNodeModelTest"]


def node_tests():
    """At their fastest: loading them is left out, and a test counts even if onnxruntime refuses it at once."""
    tests = _node_test_class()
    suite = unittest.TestSuite(tests(name) for name in dir(tests) if name.endswith("_cpu"))
    with metered() as cost:
        result = unittest.TextTestRunner(io.StringIO()).run(suite)
    cost.cases = result.testsRun - len(result.skipped)
    return cost


def bare_onnxruntime(cases, cost):
    """In this process, on one thread, with the models already serialised and nothing judged."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    prepared = [(case.model.SerializeToString(), dict(case.inputs)) for case in cases]
    with metered(cost):
        for model, inputs in prepared:
            with contextlib.suppress(Exception):  # a refusal is a case on our side too
                session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
                session.run(None, inputs)
    cost.cases += len(prepared)
