"""From the lines that the timed programs print to tables in Markdown."""

from statistics import median


def fields(line):
    """The numbers in `NAME key=value ...`."""
    return {key: float(value) for key, value in (field.split("=") for field in line.split()[1:])}


def middle(results, key):
    return median(result[key] for result in results)


def ratios(key, above, below):
    values = [a[key] / b[key] for a, b in zip(above, below, strict=True)]
    return f"{median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def row(*cells):
    texts = [f"{cell:.4g}" if isinstance(cell, float) else cell for cell in cells]
    print("|", " | ".join(texts), "|", flush=True)


def heading(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")
