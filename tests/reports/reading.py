"""What a reader sees on a page."""

import re

HOSTILE = [
    "<script>alert(1)</script>",
    "</script><img src=x onerror=alert(2)>",
    "<!--<script>",
    "$x^2$ and $\\oops",
    "\"double\" 'single' &amp;",
    "=1+1",
    "卷积 свёртка",
    "{{ 7 * 7 }}",
    "__proto__",
]


def table(page, selector):
    """Each row's cells by heading."""
    headings, *rows = page.locator(f"{selector} tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"
    )
    return [dict(zip(headings, row, strict=True)) for row in rows]


def window(page):
    """The span of time that the Gantt chart shows, for a task graph."""
    return tuple(map(float, re.fullmatch(r"Showing (\S+) to (\S+)", page.inner_text("#window")).groups()))


def point(page, row, share):
    """The place in the chart's row of that number which is ``share`` of the way along the time axis."""
    page.locator("#chart").scroll_into_view_if_needed()
    band = page.locator("#chart .band").nth(row).bounding_box()
    return band["x"] + share * band["width"], band["y"] + band["height"] / 2


def tooltip_at(page, row, share):
    page.mouse.move(*point(page, row, share))
    return page.locator("#tooltip div:visible").all_text_contents()


def selected(page):
    """The title of the Gantt chart's selected bar or gap, and what it waited for."""
    return tuple(page.locator("#why strong, #why .wait").all_text_contents())


def press(page, *keys):
    for key in keys:
        page.press("#chart", key)
    return selected(page)


def shapes(page, selector):
    """How many boxes, lines or arrows the Gantt chart's paths of this class hold."""
    paths = page.locator(f"#chart {selector}").evaluate_all("paths => paths.map(path => path.getAttribute('d'))")
    return sum(path.count("Q") or path.count("M") for path in paths)
