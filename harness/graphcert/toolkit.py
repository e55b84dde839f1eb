"""What our own backends build on. These names carry no promise of stability.

The oracle and the lowering are left out on purpose: a backend that used them would be judged by itself.
"""

# ruff: noqa: F401
from graphcert.interface import names
from graphcert.interface.arrays import Array, Arrays, with_initializers
from graphcert.interface.cases import GraphCase
from graphcert.interface.containers import all_from_user
from graphcert.interface.errors import CannotJudge, InvalidGraph, OwnError, unknown
from graphcert.interface.failure import KEPT_OUTPUT, Cause, Failure
from graphcert.interface.hooks import InputFormat, PlantedFault
from graphcert.interface.spec import declared_numerics
from graphcert.isolation.loading import Elsewhere, import_source, load_object, private_source
from graphcert.models.answers import answers_in, write_case
from graphcert.ops.backward import differentiate
from graphcert.ops.builder import Builder, Tensor
from graphcert.ops.custom import read_model
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph, Node
from graphcert.ops.microbatch import micro_batch
from graphcert.ops.mutations import Mutation, mutations
from graphcert.ops.quantized_products import QuantizedProducts, element_type, microscaled, tensor_scale
from graphcert.ops.registry import OPERATORS, has_trait, operator_named
from graphcert.ops.traits import Trait
from graphcert.ops.validity import require_valid_model
from graphcert.tensors import types
from graphcert.tensors.rounding import round_stochastically, round_to, store
