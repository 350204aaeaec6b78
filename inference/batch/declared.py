"""The operations of ``declare`` bring their own batch rules."""

from ...declare.batch_op import BatchOp
from .rules import Rule, Site, rule_for


@rule_for.register
def _declared(op: BatchOp, site: Site) -> Rule:
    return op.on_batch(site.fixed)
