"""What a reader finds on the page round the Gantt chart."""

import json
from urllib.parse import parse_qsl


def seconds(text):
    number, unit = text.split()
    return float(number) * {"s": 1, "ms": 1e-3, "µs": 1e-6}[unit]


def terms(page):
    names, meanings = (page.locator(f"#terms {tag}").all_text_contents() for tag in ("dt", "dd"))
    return dict(zip(names, meanings, strict=True))


def unexplained(page):
    """The headings of columns that the list of terms lacks. Those of the pairwise table are schedulers."""
    headings = [text.partition(":")[0] for text in page.locator("th").all_text_contents()]
    assert headings
    explained = terms(page)
    return [heading for heading in headings if len(explained.get(heading, "")) < 15]


def plans_at(page, address):
    """The problem's title, the scheduler, and any beside it, that an address names. The page must hold their bars."""
    chosen = {key: int(value) for key, value in parse_qsl(address.partition("#")[2])}
    problem = json.loads(page.text_content("#schedules"))["problems"][chosen.pop("problem")]
    plans = [problem["schedules"][number] for number in chosen.values()]
    assert all(plan["panels"] for plan in plans)
    return problem["title"], *(plan["label"] for plan in plans)
