"""A claim holds whatever catches a fault in its subject."""

import re

import pytest

from graphcert.interface.registry import Registry
from graphcert.results.records import digest_of
from graphcert.suite.catalog import select
from harnessing import catalog

NEWEST = {claim.name: claim for claim in sorted(Registry().claims(), key=lambda each: each.version)}
TRAINS = r"(history|clipping|mixed-mode|loss-scaling|gradient)\.\S*"
HALF = r"((?<!b)float16|(?<!bfloat16-)master|backoff|histogram)"
SUBJECTS = {
    "core": r"runtime\.|network\.\S*float32|graph\.situation\[(?!kept|widened)|graph\.(free-form|chain)|cast\.chain",
    "float16": r"network\.\S*float16|graph\.situation\[widened",
    "int8": r"network\.\S*quantized|graph\.(idiom|\w+-miss)\[\S*(quantiz|integer)|graph\.between-pairs\[(Conv|Gemm)\]",
    "attention": r"\w+\.Attention\[float32|graph\.\S*\[(attention|rotary)|network\.\S*(coder|transformer)-float32",
    "language-models": r"domain\.\S*\.(MatMulNBits|GroupQuery|GatherBlock|Rotary|\w*Simplified|Q?MoE)",
    "runtime": r"runtime\.",
    "control-flow": r"graph\.(control|wrapped|containers)|graph\.situation\[kept",
    "training": rf"{TRAINS}float32|gradient\.inputs|history\.many-weights\[(plain|overrides)",
    "mixed-precision": rf"loss-scaling\.(?!\S*float32)|history\.(?!fresh)\S*{HALF}",
    "bfloat16": rf"bfloat16\.|{TRAINS}(bfloat16|kahan)",
    "float8": rf"float8\.|history\.amax|{TRAINS}float8",
    "microscaling": rf"microscaling\.|{TRAINS}microscaling",
    "clipping": r"clipping\.|history\.\S*clipping",
    "replication": r"replication\.|history\.(?!fresh)\S*(replicas|accumulation)",
    "rng": r"rng\.|history\.\S*(fresh|dropout|rounding)",
    "pipelining": r"pipelining\.|history\.(?!fresh)\S*(pipelining|recomputation)",
}
# What is legal but poor, what a declaration allows, what a device may lack, and what is about no claim's subject.
IN_NO_CLAIM = (
    "stability.",
    "cast.byte-arithmetic",
    "cast.single-rounding",
    "cast.power-of-two",
    "op.DequantizePacked",
    "provenance.",
    "opset.",
    "domain.operator[com.microsoft.FusedMatMul",
)


@pytest.mark.parametrize("name", SUBJECTS)
def test_the_newest_version_has_every_requirement_of_its_subject(name):
    subject = {each for each in catalog() if re.match(SUBJECTS[name], each)}
    assert subject
    assert subject - set(NEWEST[name].requirements) == set()


def test_each_planted_fault_is_caught_by_a_member_of_a_claim():
    members = {name for claim in NEWEST.values() if not claim.follows_declaration for name in claim.requirements}
    faults = [each for each in Registry().faults() if not each.kind and not each.breaks[0].startswith(IN_NO_CLAIM)]
    catching = {each.name: {x.id for x in select(catalog().values(), each.breaks, "ci")} for each in faults}
    assert [name for name, ids in catching.items() if not ids & members] == []


def test_no_version_changes_its_members():
    claims = sorted((x.name, x.version, sorted(x.requirements), sorted(x.conditional)) for x in Registry().claims())
    assert digest_of(claims)[:12] == "faff9a57fcdf"
