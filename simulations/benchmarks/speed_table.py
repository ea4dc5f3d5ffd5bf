"""The speed benchmark's figures as a Markdown table, each against its target."""

ROUNDS = 100

Row = tuple[str, str, str]


def table(figures: dict[str, dict[str, float]]) -> str:
    took = {name: own["seconds"] for name, own in figures.items()}
    server, csv = figures["server"], figures["csv"]
    verdicts = (figures[name]["server_seconds"] for name in ("verdict", "released-verdict"))
    small, large = figures["client-32"], figures["client-224"]

    def memory(work: str, name: str, target: float) -> Row:
        peak = figures[name]["peak_gb"]
        return work, f"{peak:.2f} GB", _judged(f"{target} GB", peak < target)

    rows = [
        ("Work", "Measured", "Target"),
        ("---", "---", "---"),
        _ratio("The server's verdict on 100,000 clients, against 71db1af's", *verdicts, 0.33),
        memory("Its memory", "verdict", 4),
        _ratio("A client at 32 px, against an epoch of `cnn`", small["screen"], small["epoch"], 1),
        _ratio("At 224 px, against an epoch of ResNet-18", large["screen"], large["epoch"], 0.2),
        memory("A client with 256 images of 512 px", "client-512", 1),
        _ratio("A CSV of 100,000 by 50, against `pandas.read_csv`", csv["screen"], csv["read"], 10),
        memory("A CSV of 10 million cells", "large-csv", 0.8),
        _ratio("A run on `local`, against a bare loop", took["local"], took["bare"], 1.3),
        _ratio("Its training, against a bare loop", took["local-training"], took["bare-training"]),
        _ratio("Its training, against pfl-research", took["local-training"], took["pfl"], 1),
        _ratio(
            "A round of `RobustFedAvg`, against FedAvg", server["robust_fedavg"], server["fedavg"]
        ),
        _ratio("A round of `Screened(FedAvg())`", server["screened_fedavg"], server["fedavg"]),
    ]
    if figures.keys() >= {"stock", "ray"}:
        flower = figures["stock"]
        stock = flower["run_seconds"] + (ROUNDS - flower["rounds"]) * flower["round"]
        for engine in "local", "ray":
            rows.append(_ratio(f"A run on `{engine}`, against `flwr run`", took[engine], stock))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _ratio(work: str, seconds: float, base: float, target: float | None = None) -> Row:
    measured = f"{seconds:.3g} s / {base:.3g} s = {seconds / base:.2f}"
    return work, measured, _judged(f"{target}", seconds <= target * base) if target else ""


def _judged(target: str, met: bool) -> str:
    return f"{target}, {'met' if met else '**missed**'}"
