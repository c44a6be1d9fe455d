"""A controller whose own slurmctld is not in control, beside one that is."""

from triage.client import Client
from triage.controller.loop import STANDS_IN_AFTER_S, Controller
from triage.demo.simulated import SimulatedScheduler


class Standby(SimulatedScheduler):
    def is_in_charge(self):
        return False


def test_it_acts_only_while_the_other_controller_is_not_heard(site, later):
    site.configure("policy", max_quarantined_share=1)
    scheduler = Standby(site.scheduler.hosts)
    standby = Controller(Client(site.cluster.settings, "controller"), scheduler, 0)

    def drained_after_a_fault_on(host):
        site.alert(host)
        standby.step()
        return list(scheduler.reasons)

    site.settle()
    assert drained_after_a_fault_on("n1") == []
    later(STANDS_IN_AFTER_S + 1)
    assert drained_after_a_fault_on("n2") == ["n1", "n2"]
    assert drained_after_a_fault_on("n3") == ["n1", "n2", "n3"]
    site.scheduler.reasons |= scheduler.reasons
    site.controller.step()
    site.alert("n4", code="Xid 48")
    standby.step()
    assert "n4" not in scheduler.reasons
