"""The speed benchmark's figures as a Markdown table, each against its target."""

ROUNDS = 100


def table(figures: dict[str, dict[str, float]]) -> str:
    local, ray, bare = (figures[name]["seconds"] for name in ("local", "ray", "bare"))
    flower, server, screening = figures["stock"], figures["server"], figures["screening"]
    small, large, memory = figures["verdict-small"], figures["verdict-large"], figures["memory"]
    stock = flower["run_seconds"] + (ROUNDS - flower["rounds"]) * flower["round"]
    fedavg, verdict = server["fedavg"], large["server_seconds"]

    def speed_up(name: str, seconds: float, target: float) -> tuple[str, str, str, bool]:
        gain = stock / seconds
        return name, f"{seconds:.1f} s, {gain:.1f} times as fast", f"{target} times", gain >= target

    def ratio(name: str, seconds: float, base: float, target: float) -> tuple[str, str, str, bool]:
        measured = f"{seconds:.3g} s against {base:.3g} s, {seconds / base:.2f} times"
        return name, measured, f"at most {target} times", seconds <= target * base

    def beside(name: str, seconds: float) -> tuple[str, str, str, None]:
        return name, f"{seconds:.3g} s, {seconds / fedavg:.2f} times", "", None

    def limit(name: str, value: float, unit: str, target: float) -> tuple[str, str, str, bool]:
        return name, f"{value:.3g} {unit}", f"under {target} {unit}", value < target

    many = f"Verdict for {large['clients']:,} clients"
    rows = [
        (f"Whole run: `flwr run`, from {flower['rounds']} rounds", f"{stock:.0f} s", "", None),
        speed_up("Whole run: `local`", local, 15),
        speed_up("Whole run: `ray`", ray, 8),
        ratio("Whole run: `local` against a bare loop", local, bare, 2),
        ratio("Server round: `RobustFedAvg` against FedAvg", server["robust_fedavg"], fedavg, 1.1),
        beside("Server round: `Screened(FedAvg())`", server["screened_fedavg"]),
        beside("Server round: Flower's MultiKrum", server["multikrum"]),
        ratio("Screening against a round on all", screening["screen"], screening["round"], 3),
        limit(f"{many}: time", verdict, "s", 120),
        limit(f"{many}: peak memory", large["peak_gb"], "GB", 6),
        ratio(f"{many} against {small['clients']:,}", verdict, small["server_seconds"], 12),
        limit(f"{memory['clients']:,} clients end to end: peak memory", memory["peak_gb"], "GB", 4),
    ]
    words = {True: "yes", False: "**no**", None: ""}
    lines = [("Work", "Measured", "Target", "Met"), ("---",) * 4]
    lines += [(*cells, words[met]) for *cells, met in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
