"""A kubelet loses some changes when several pods of its node change together."""

from gpufleet.spec import podstate

from .harness import bursts


def test_thirty_claims_at_once_each_give_a_shell_and_later_changes_all_arrive(fleet):
    fleet.launch("b200-mig")
    bursts.keep_warm(fleet, 30)
    reservations = [reservation for reservation, _ in bursts.claim_and_run(fleet, 30)]
    assert len({each.row["pod_name"] for each in reservations}) == 30

    for _ in range(3):
        bursts.extend_together(fleet, reservations[:8])

    for each in reservations[:8]:
        delivered = each.ssh(f"cat {podstate.DESIRED_DIR}/{podstate.DESIRED_FILE}")
        assert podstate.DesiredState.from_json(delivered).expires_at == each.row["expires_at"]
