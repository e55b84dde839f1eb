"""The optimiser of ONNX Script."""

from contextlib import nullcontext
from importlib.metadata import version
from unittest.mock import patch

import onnx
from onnxscript import ir, optimizer, rewriter
from onnxscript.optimizer._constant_folding import FoldConstantsPass

from graphcert_backends.optimizer import ModelOptimizer

_FOLDING = "FoldConstants"


def _name(rule: rewriter.RewriteRule) -> str:
    """Return a rule's name. A rule that has none goes by the operator at which it starts."""
    return str(rule.name or f"Rewrite{rule._target_pattern.output_node.op}")


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.__cause__) if error.__cause__ else error


class OnnxScript(ModelOptimizer):
    PASSES = (_FOLDING, *dict.fromkeys(map(_name, rewriter._DEFAULT_REWRITE_RULES)))
    version = version("onnxscript")

    def optimize(self, model: onnx.ModelProto) -> object:
        """Optimise the model. onnxscript cannot disable a rule or its folding, so both are patched."""
        rules = [rule for rule in rewriter._DEFAULT_REWRITE_RULES if _name(rule) not in self.disabled]
        idle = patch.object(FoldConstantsPass, "call", lambda self, model: ir.passes.PassResult(model, False))
        never = rewriter.RewriteRule(lambda op, x: op.Never(x), lambda op, x: x)  # the list may not be empty
        with (
            patch.object(rewriter, "_DEFAULT_REWRITE_RULES", rules or [never]),
            idle if _FOLDING in self.disabled else nullcontext(),
        ):
            try:
                return optimizer.optimize(model)
            except ir.passes.PassError as error:
                raise _first_cause(error) from None  # each wrapper only lists the passes before it

    def source(self) -> str:
        note = f"# It was found without {', '.join(self.disabled)}.\n" if self.disabled else ""
        return f"{note}from onnxscript.optimizer import optimize"
