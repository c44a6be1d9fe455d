"""What the tests in Chromium do again and again."""

NASTY = "<script>alert(1)</script><!channel>\x1b[2J"


def token(site, who="admin"):
    return (site.cluster.root / f"{who}.token").read_text()


def sign_in(tab, site):
    tab.get_by_label("Admin token").fill(token(site))
    press(tab, "main", "Sign in")


def press(tab, within, name):
    tab.evaluate("document.querySelector('.shield')?.remove()")  # A person would be slower than it.
    with tab.expect_navigation():
        tab.locator(within).get_by_role("button", name=name).click()


def follow(tab, within, name):
    with tab.expect_navigation():
        tab.locator(within).get_by_role("link", name=name, exact=True).click()


def rows(tab, table):
    """Return the text of a table's cells, row by row."""
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.trim()))"
    return tab.locator(f"{table} tr:not(.head)").evaluate_all(cells)
