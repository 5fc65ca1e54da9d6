"""The web explorer, in Chromium."""

import os
import re
import shutil
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

import pathkin

VIEWS = ["", "item?id=1", "route?from=1&to=40", "history?item=1&item=4", "user", "user?id=42"]


@pytest.fixture(scope="module")
def browser():
    if (executable_path := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs chromium on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path)


@pytest.fixture
def open_view(browser, client):
    """Open a view. A script error, a CSP violation or a cross-origin request fails the test."""
    errors, pages = [], []

    def open_page(view="", client=client, **options):
        url = str(client.base_url.join("/"))
        pages.append(page := browser.new_page(**options))
        page.on("pageerror", lambda error: errors.append(error))
        page.on(
            "console", lambda message: is_console_error(message) and errors.append(message.text)
        )
        page.on(
            "request", lambda request: request.url.startswith(url) or errors.append(request.url)
        )
        page.goto(f"{url}#/{view}")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert errors == []


def is_console_error(message):
    # Chromium logs "Failed to load" for every error status, including an expected 404.
    return message.type == "error" and "Failed to load" not in message.text


def get_card(page, name):
    return page.get_by_role("region", name=name, exact=True)


def expect_titles(container, hits):
    expect(container.locator(".title")).to_have_text([hit.title for hit in hits])


def test_keyboard_search_and_back_navigation(open_view, sample_model):
    page = open_view()
    expect(get_card(page, "Start with a popular item")).to_contain_text(
        sample_model.popular_items()[0].title
    )
    page.keyboard.press("/")
    page.keyboard.type("future back")
    matches = sample_model.search("future back", 8)
    expect(page.get_by_role("option").locator("bdi")).to_have_text([hit.title for hit in matches])
    for key in ("ArrowDown", "ArrowDown", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    item = matches[1]
    expect(page.locator("h1")).to_have_text(item.title)
    expect(page.locator("h1")).to_be_focused()
    expect_titles(get_card(page, "Cosine"), sample_model.similar_items(item.id, 8, method="cosine"))
    expect_titles(get_card(page, "Ranker"), sample_model.recommend(history=[item.id], k=8))
    path_hits = sample_model.similar_items(item.id, 8)
    expect_titles(get_card(page, "Shortest path"), path_hits)
    get_card(page, "Shortest path").get_by_role("link").nth(2).click()
    expect(page.locator("h1")).to_have_text(path_hits[2].title)
    page.go_back()
    expect(page.locator("h1")).to_have_text(item.title)


def test_tree_edge_width_follows_support_and_hover_highlights_path(open_view, sample_model):
    page, hits = open_view("item?id=1"), sample_model.similar_items(1, 18)
    expect(page.locator(".tree path")).to_have_count(len(hits))
    widths = [
        float(page.locator(f'.tree [data-target="{hit.id}"]').get_attribute("stroke-width"))
        for hit in sorted(hits, key=lambda hit: hit.steps[-1].users)
    ]
    assert widths == sorted(widths)
    assert widths[-1] > 4 * widths[0]
    page.locator(f'.tree [data-item="{hits[-1].id}"]').hover()
    expect(page.locator(".tree path.highlighted")).to_have_count(len(hits[-1].steps))


def test_route_view_shows_shortest_path_and_swaps_endpoints(open_view, sample_model):
    page = open_view("item?id=1")
    page.get_by_role("link", name="Route from here").click()
    page.get_by_role("combobox", name="To", exact=True).fill("stalker")
    page.keyboard.press("Enter")
    steps = sample_model.route(1, sample_model.search("stalker")[0].id)
    expected_titles = [steps[0].source_title, *(step.target_title for step in steps)]
    expect(page.locator(".route .title")).to_have_text(expected_titles)
    page.get_by_role("link", name="Swap the ends").click()
    expect(page.locator(".route .title").first).to_have_text(expected_titles[-1])


def test_history_view_edits_history_and_stores_it_in_url(open_view, sample_model):
    page = open_view("history?item=1")
    expect_titles(get_card(page, "What comes next"), hits := sample_model.recommend(history=[1]))
    page.get_by_role("link", name=f"Add {hits[3].title}").press("Enter")
    updated_hits = sample_model.recommend(history=[1, hits[3].id])
    expect_titles(get_card(page, "What comes next"), updated_hits)
    expect(page.get_by_role("link", name=f"Add {updated_hits[3].title}")).to_be_focused()
    expected_reasons = [hit.reason for hit in updated_hits]
    expect(get_card(page, "What comes next").locator("small")).to_contain_text(expected_reasons)
    page.reload()
    page.get_by_role("link", name=f"Remove {sample_model.item(1).title}").click()
    expect_titles(get_card(page, "History"), hits[3:4])
    page.get_by_role("link", name="Cosine").click()
    cosine_hits = sample_model.recommend(history=[hits[3].id], method="cosine")
    expect_titles(get_card(page, "What comes next"), cosine_hits)


def test_user_view_shows_timeline_similar_users_and_heatmap(open_view, sample_model):
    page = open_view("user")
    page.get_by_label("User id").fill("42")
    page.keyboard.press("Enter")
    spans = [span for persona in sample_model.personas(42) for span in persona.spans]
    expect(page.locator(".track span")).to_have_count(len(spans))
    other_user = sample_model.similar_users(42)[2].id
    get_card(page, "Similar users").get_by_role("link").nth(2).click()
    explanation = sample_model.explain_users(42, other_user)
    heatmap_card = get_card(page, f"Beside user {other_user}")
    expected_cells = [f"{cosine:.2f}" for row in explanation.cosines for cosine in row]
    expect(heatmap_card.locator("tbody td")).to_have_text(expected_cells)
    expected_match_count = sum(match.gave > 0 for match in explanation.matches)
    expect(heatmap_card.locator(".matched")).to_have_count(expected_match_count)


def test_titles_and_ids_are_not_parsed_as_html(open_view, start_server):
    item_ids = ["<b>a/b?c#d&e=%41</b>", "__proto__", '"><i>Ünï 日本</i>']
    items = {"id": item_ids, "title": [f"<u>{item_id}</u>" for item_id in item_ids]}
    event_log = {"user": ["<b>u</b>"] * 3 + ["<i>v</i>"] * 3, "item": item_ids * 2}
    model = pathkin.fit(event_log, items=items, parts=["paths", "personas"])
    page = open_view(client=start_server(model, token=None))
    first_id, last_id = quote(item_ids[0], safe=""), quote(item_ids[2], safe="")
    for view in (f"item?id={first_id}", f"route?from={first_id}&to={last_id}", "user?id=<b>u</b>"):
        page.goto(f"{page.url.partition('#')[0]}#/{view}")
        page.reload()
        expect(page.locator(".title", has_text=items["title"][2]).first).to_be_visible()
        assert page.locator("b, i, u").count() == 0
    page.locator(".title", has_text=items["title"][0]).first.click()
    expect(page.locator(".heading p")).to_contain_text(item_ids[0])


def test_token_form_authenticates_without_token_in_url(open_view, start_server, model_directory):
    client = start_server(model_directory)
    page = open_view("item?id=d", client)
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("rejected")
    page.get_by_label("Token").fill(client.token)
    page.keyboard.press("Enter")
    expect(get_card(page, "Shortest path")).to_contain_text("No item is reachable from")
    expect(get_card(page, "Ranker")).to_contain_text("fitted without")
    assert page.url.endswith("#/item?id=d")


def test_not_found_loading_and_error_states(open_view):
    page = open_view("item?id=nothing")
    expect(page.get_by_role("alert")).to_contain_text("There is no item 'nothing'")
    page.get_by_role("combobox").fill("qqqqqq")
    expect(page.get_by_text("No title matches")).to_be_visible()
    intercepted_routes = []
    page.route(re.compile("method=cosine"), lambda route: intercepted_routes.append(route), times=1)
    page.goto(page.url.replace("nothing", "1"))
    expect(get_card(page, "Cosine").get_by_label("Loading")).to_be_visible()
    expect(get_card(page, "Shortest path").get_by_role("link")).to_have_count(8)
    intercepted_routes[0].abort()
    expect(get_card(page, "Cosine")).to_contain_text("did not respond")
    page.get_by_role("button", name="Try again").click()
    expect(get_card(page, "Cosine").get_by_role("link")).to_have_count(8)


def test_views_fit_mobile_viewport_and_support_dark_mode(open_view):
    page = open_view(viewport={"width": 340, "height": 700}, is_mobile=True)
    for view in VIEWS:
        page.goto(f"{page.url.partition('#')[0]}#/{view}")
        page.reload()
        expect(page.locator(".card").first).to_be_visible()
        expect(page.locator(".skeleton, .error")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 340, view
    light_background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).not_to_have_css("background-color", light_background)
