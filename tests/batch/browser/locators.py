"""Parts of the report's page that many tests look at."""


def names(page):
    return page.locator("#rows .name > span")


def section(page, title):
    heading = page.get_by_role("heading", name=title)
    return page.locator("dialog section", has=heading)


def chip(page, name):
    return page.locator("#chips").get_by_role("button", name=name, exact=True)
