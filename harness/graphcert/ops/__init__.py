"""Graphs, and one record for each operator: its values, its bound and its gradient."""

from graphcert.ops.families.catalog import RECORDS
from graphcert.ops.registry import register

register(RECORDS)
