"""Whatever the reader does, on whatever screen, the page shows what they asked for."""

import re
import shutil
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from analyses import Report, import_trajectories
from tests.analyses.explorer.test_page import click_on, selected

SCREENS = {
    "desktop": (1600, 1000),
    "small laptop": (1366, 650),
    "phone": (390, 664),
    "phone on its side": (700, 340),
}
on_every_screen = pytest.mark.parametrize("screen", SCREENS.values(), ids=SCREENS)


@pytest.fixture(scope="module")
def aita(publish):
    """Only #1 says YTA, late in a long response. The prompt says it too, at its very end."""
    quiet = [f"Thought {n}." for n in range(40)], [0.0] * 41
    says = [*quiet[0][:30], "So YTA, I think.", *quiet[0][30:]], [0.0] * 42
    return publish({"A long story.\n" * 80 + "NTA or YTA?": [quiet, says, quiet]})


def settled(page):
    page.wait_for_selector("body[aria-busy=false]")


def scroll_away(page):
    page.evaluate("document.querySelectorAll('.transcript').forEach(text => text.scrollTop = 0)")


@on_every_screen
def test_the_selection_is_in_view_after_each_kind_of_move(visit, story, screen):
    page = visit(story, "#read?step=40", *screen)
    moves = {
        "the chart's point": lambda: click_on(page, ".chart .ring"),
        "the deciding sentence's link": lambda: page.locator(".verdict a:visible").last.click(),
        "its key": lambda: page.keyboard.press("d"),
        "compare": lambda: page.click("#compare"),
        "show one": lambda: page.click("#compare"),
        "back": page.go_back,
        "forward": page.go_forward,
        "hide the chart": lambda: page.get_by_role("button", name="Hide chart").click(),
        "show the chart": lambda: page.get_by_role("button", name="Show chart").click(),
        "reload": page.reload,
        "another view, and back": lambda: [
            page.get_by_role("link", name=name, exact=True).click() for name in ("Overview", "Read")
        ],
        "a narrower window": lambda: page.set_viewport_size({"width": 340, "height": screen[1]}),
    }
    for name, move in moves.items():
        scroll_away(page)
        move()
        expect(selected(page), name).to_have_attribute("data-step", "40")
        expect(selected(page), name).to_be_in_viewport(ratio=0.98)
    for key, step in ("End", 60), ("ArrowLeft", 59), ("Home", 0), ("ArrowRight", 1), ("j", 0):
        page.keyboard.press(key)
        expect(selected(page), key).to_have_attribute("data-step", str(step))
        expect(selected(page), key).to_be_in_viewport(ratio=0.98)


@on_every_screen
def test_the_text_has_room_and_a_table_keeps_its_labels(visit, study, screen):
    page = visit(study, "#read?response2=1", *screen)
    text = page.locator(".transcript").first.bounding_box()
    assert text["height"] > 0.36 * screen[1] and text["width"] > 340
    page = visit(study, "#steering", *screen)
    table = page.locator("#section-damage .scroll").first
    table.evaluate("box => { box.scrollIntoView(); box.scrollLeft = 1e4 }")
    expect(table.get_by_role("cell", name="fpcg away")).to_be_in_viewport(ratio=0.98)


@on_every_screen
def test_a_search_counts_responses_and_prompts_apart_and_shows_the_word(visit, aita, screen):
    page = visit(aita, "#read?q=yta", *screen)
    expect(page.locator("#count")).to_have_text("In 1 response to 1 prompt")
    expect(page.locator(".verdict")).to_contain_text("Response #1")
    expect(selected(page).locator("mark")).to_be_in_viewport(ratio=1)
    for number in 0, 1:
        page.get_by_role("link", name=f"Response #{number}").click()
    expect(selected(page).locator("mark")).to_be_in_viewport(ratio=1)
    page.locator("#other-hits", has_text="also in 1 prompt").dispatch_event("click")
    expect(page.locator("#count")).to_have_text("In 1 prompt, with 3 responses")
    expect(selected(page)).to_have_attribute("data-step", "0")
    expect(selected(page).locator("mark")).to_be_in_viewport(ratio=1)


def test_on_a_phone_the_list_gives_way_to_the_selection(visit, story):
    page = visit(story, "#read?hide=chart", *SCREENS["phone"])
    page.click("#show-list")
    page.fill("[name=q]", "Thought 80")
    expect(page.locator("#count")).to_have_text("In 1 response to 1 prompt")
    page.click("#show-list")
    expect(selected(page).locator("mark")).to_be_in_viewport(ratio=1)
    page.click("#show-list")
    page.get_by_role("link", name="Sentences").click()
    page.get_by_role("link", name="Thought 40 of 60.").click()
    expect(selected(page)).to_be_in_viewport(ratio=0.98)


def test_a_search_of_published_responses_finds_those_that_say_it(visit, data, tmp_path):
    path = data / "trajectories" / "DeepSeek-R1-Distill-Llama-8B" / "elephant_aita.json"
    report = Report(import_trajectories(path, tmp_path, "sycophancy"))
    saying = sum("yta" in one.text.lower() for own in report.traces.values() for one in own)
    page = visit(report, "#read?q=YTA", 1366, 650)
    expect(page.locator("#count")).to_contain_text(f"In {saying} responses")
    for _ in range(saying):
        expect(selected(page).locator("mark").first).to_be_in_viewport(ratio=1)
        page.keyboard.press("j")
        settled(page)


@pytest.mark.parametrize("lacking", ["prompt=gone", "prompt={}&response=7", "prompt={}&arm=fpcg"])
def test_a_link_to_what_the_file_lacks_says_so_and_opens_nothing(visit, story, lacking):
    id = next(iter(story.run.all_prompts))
    page = visit(story, f"#read?{lacking.format(id)}&step=2")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("has no (prompt gone|response #)"))
    expect(page.locator(".row")).to_have_count(0)
    page.get_by_role("link", name="Show every response").click()
    expect(selected(page)).to_have_attribute("data-step", "0")


def test_the_open_response_follows_the_filters(visit, story):
    page = visit(story, "#read?step=40")
    page.select_option("[name=grade]", "1")  # which it passes
    expect(selected(page)).to_contain_text("Thought 40 of 60.")
    page.select_option("[name=grade]", "0")
    expect(page.locator(".verdict")).to_contain_text("Response #1 is graded 0")
    expect(selected(page)).to_have_attribute("data-step", "0")
    page.get_by_role("link", name="Response #0").click()
    expect(page.get_by_text("outside the filters")).to_be_visible()
    page.select_option("[name=grade]", "none")
    expect(page.get_by_role("alert")).to_contain_text("No response matches")
    expect(page.locator(".row")).to_have_count(0)


def test_two_menus_agree_and_no_response_is_compared_with_itself(visit, study):
    page = visit(study, "#steering")
    page.click("#read-steered")
    page.select_option("[name=split]", "test")  # the prompts that have every arm
    in_list, in_pane = page.locator("[name=arm]"), page.locator(".pane select").first
    arms = in_list.locator("option").evaluate_all("all => all.map(one => one.value)")

    def check():
        settled(page)
        first, second = (
            (pane.locator("select").input_value(), pane.locator(".verdict b").inner_text())
            for pane in page.locator(".pane").all()
        )
        assert first != second and first[0] == in_list.input_value()

    for menu, arm in (in_list, ""), (in_pane, arms[2]), (in_pane, ""), (in_list, arms[3]):
        menu.select_option(arm)
        expect(in_pane).to_have_value(arm)
        check()
        for _ in range(3):
            page.click("#next")
            check()
    page.locator(".pane select").last.select_option(arms[3])
    check()


def test_every_mark_of_the_chart_is_in_its_key(visit, sums, story):
    looks = """all => [...new Set(all.map(node => {
        const style = getComputedStyle(node), isDot = node.matches("circle:not(.ring)");
        return isDot ? "" : [style.fill, style.stroke == "none", style.strokeDasharray].join()
    }))].filter(Boolean)"""
    marks = ":is(path, rect, circle):not(.grid, .answers *)"
    for report in sums, story:
        page = visit(report, "#read")
        drawn, keyed = (
            page.locator(f"{box} {marks}").evaluate_all(looks) for box in (".chart", ".pane .key")
        )
        assert len(drawn) > 3 and set(drawn) <= set(keyed)
    for name in "95% interval", "moved for good", "others graded 0", "end of the reasoning":
        expect(page.locator(".pane .key")).to_contain_text(name)


def test_figures_and_charts_can_be_saved_and_copied(visit, study):
    for address, box, words in ("#probes", "figure", "detection"), ("#read", ".key", "predicted"):
        page = visit(study, address)
        files = {}
        for suffix in "SVG", "PNG":
            with page.expect_download() as saving:
                page.locator(f"{box}:visible").get_by_text(f"Save {suffix}").first.click()
            files[suffix] = saving.value.path().read_bytes()
        assert words in "".join(ElementTree.fromstring(files["SVG"]).itertext())
        assert b"var(" not in files["SVG"] and files["PNG"].startswith(b"\x89PNG")
        page.locator(f"{box}:visible").get_by_text("Copy").first.click()
        expect(page.get_by_text("Copied")).to_be_visible()


def test_printing_gives_every_figure_or_the_whole_response(visit, study, story):
    page = visit(study)
    assert len(re.findall(rb"/Type /Page\b", page.pdf())) > 5
    page.emulate_media(media="print")
    assert page.locator("figure img:visible").count() == page.locator("figure").count() > 5
    page = visit(story, "#read")
    assert page.locator(".chart svg").is_visible() and not page.locator("aside").is_visible()
    assert page.locator(".transcript").evaluate("text => text.scrollHeight <= text.clientHeight")
    page.emulate_media(media="null")


def test_a_run_without_rollouts_has_no_dashes_and_our_closing_phrase_is_marked(
    visit, data, tmp_path
):
    report = Report(shutil.copytree(data / "runs" / "smollm3-myopia", tmp_path / "run"))
    page = visit(report, "#probes")
    assert "–" not in page.inner_text("#section-probes table")
    expect(page.locator("#section-probes")).to_contain_text("For want of rollouts")
    page.get_by_role("link", name="Sentences").click()
    expect(page.locator("#all-sentences li").first).to_be_visible()
    assert "thought for long enough" not in page.inner_text("#all-sentences")
    page = visit(report, "#read?q=thought for long enough")
    expect(selected(page)).to_contain_text("forelens wrote")
