"""Graphs, and one record for each operator: its values, its bound and its gradient."""

from graphcert.ops.families.catalog import FAMILIES
from graphcert.ops.registry import register

register(operator for family in FAMILIES for operator in family.OPERATORS)
