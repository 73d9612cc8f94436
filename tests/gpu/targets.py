"""What the speed on a GPU is meant to be."""

from . import nets


def against_targets(name, figures):
    """A line for each of the net's targets. `figures` are by test."""
    ours, torch, jax = (figures.get(f"{test}-{name}", {}) for test in ("stoker", "torch", "jax"))

    def speed_over(*peers):
        """Stoker's, as a multiple of the fastest one's."""
        theirs = [seconds for seconds in peers if seconds is not None]
        return min(theirs) / ours["step_seconds"] if theirs and "step_seconds" in ours else None

    eager, graphs = torch.get("eager"), torch.get("graphs")
    speeds = {"PyTorch at its fastest": (speed_over(eager, graphs), 1 / 1.1)}
    if name in nets.SMALL_NETS:
        speeds = {
            "eager PyTorch": (speed_over(eager), 3),
            "PyTorch or JAX with graphs": (speed_over(graphs, jax.get("compiled")), 1),
        }
    for peer, (speed, least) in speeds.items():
        found = "not measured" if speed is None else f"{speed:.2f}, {verdict(speed >= least)}"
        yield f"{name}: at least {least:.2g} times the speed of {peer}: {found}"
    share = ours.get("waiting_share")
    found = "not measured" if share is None else f"{share:.2%}, {verdict(share < 0.01)}"
    yield f"{name}: under 1% of the time waiting for data: {found}"


def verdict(is_met):
    return "met" if is_met else "MISSED"
