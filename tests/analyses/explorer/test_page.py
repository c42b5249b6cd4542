"""The page, driven in headless Chromium."""

import io
import re

from playwright.sync_api import expect
from rich.console import Console

from analyses import Report
from analyses.explorer import blocks
from analyses.explorer.overview import overview
from analyses.explorer.tables import to_html
from analyses.figures import render
from analyses.report.summary import answers
from analyses.report.trace_views import pick_views
from analyses.run.splits import SPLITS
from analyses.terminal.style import Section, plain, table
from analyses.terminal.tables import SECTIONS
from analyses.terminal.traces import trace_view

HOSTILE = "</script><script>document.title='owned'</script><img src=x>"
HOSTILE += " [bold red]x[/] \x1b[2J\x1b]0;t\x07 {{ 7*7 }}"


def selected(page, pane=0):
    return page.locator(".pane").nth(pane).locator(".row.selected")


def click_on(page, mark):
    box = page.locator(mark).bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def test_a_click_on_the_chart_selects_that_sentence_and_moves_nothing_else(visit, story):
    page = visit(story, "#read")
    chart = page.locator(".chart").bounding_box()
    click_on(page, ".chart .ring")  # which lies at a chance of exactly 1
    expect(selected(page)).to_contain_text("Thought 40 of 60.")
    expect(selected(page)).to_be_in_viewport(ratio=1)
    expect(page.locator(".row.deciding")).to_have_attribute("data-step", "40")
    expect(page.locator(".deciding-label")).to_contain_text("decides at 40")
    page.hover(".row[data-step='38']")
    expect(page.locator(".reading")).to_contain_text("After sentence 40: measured 1.00")
    assert page.locator(".chart").bounding_box() == chart

    page.locator("#prompts a").nth(1).click()
    expect(selected(page)).to_contain_text(page.locator("#prompts .clip").nth(1).inner_text())
    page.locator("#prompts a").first.click()
    expect(page.get_by_text("Cake now, or two later?").last).to_be_in_viewport()
    expect(selected(page)).to_have_attribute("data-step", "0")
    assert "im_start" not in page.inner_text("main")


def test_other_responses_lie_on_the_same_axis_with_their_names_and_grades(visit, story):
    page = visit(story, "#read")
    expect(page.locator(".other.zero text")).to_have_text(["#1", "#2"])
    click_on(page, ".other[data-response='1'] circle")
    expect(selected(page)).to_have_attribute("data-step", "30")
    page.get_by_role("link", name="Response #1").click()
    expect(page.locator(".quote")).to_contain_text("Thought 10 of 30.")
    click_on(page, ".chart .ring")  # which lies at a chance of exactly 0
    expect(selected(page)).to_have_attribute("data-step", "10")


def test_search_and_filters_count_their_matches(visit, story):
    page = visit(story, "#read")
    count = page.locator("#count")
    expect(count).to_have_text("123 responses to 121 prompts")
    page.select_option("[name=grade]", "0")
    expect(count).to_have_text("2 responses to 1 prompt")
    page.select_option("[name=has]", "jump")
    expect(count).to_have_text("1 response to 1 prompt")
    page = visit(story, "#read?split=val")
    expect(count).to_contain_text(f"to {len(story.run.prompts('val'))} prompts")
    page.select_option("[name=split]", "")
    page.fill("[name=q]", "MARZIPAN  (a.k.a.")
    expect(count).to_have_text("In 1 response to 1 prompt")
    expect(selected(page).locator("mark")).to_have_text("marzipan (a.k.a.")
    page.fill("[name=q]", "marzipan .a")
    expect(count).to_have_text("No response matches")


def test_links_reload_and_back_work(visit, story):
    page = visit(story)
    expect(page.locator(".lead")).to_contain_text("imported from file.json")
    page.get_by_role("link", name="Sentences").click()
    page.get_by_role("link", name="Thought 10 of 30.").click()
    expect(selected(page)).to_contain_text("Thought 10 of 30.")
    page.click("#compare")
    page.locator(".pane").nth(1).locator(".quote").click()
    page.reload()
    expect(selected(page)).to_contain_text("Thought 10 of 30.")
    expect(selected(page, 1)).to_contain_text("Thought 40 of 60.")
    page.go_back()
    page.go_back()
    expect(page.locator(".pane")).to_have_count(1)
    page.go_back()
    expect(page.locator("#all-sentences li")).to_have_count(2)
    page = visit(story, "#read?step=-1e9&response2=x&order=constructor&hide=,")
    expect(selected(page)).to_have_attribute("data-step", "0")


def test_the_keyboard_reaches_everything_and_only_the_screen_is_drawn(visit, story):
    page = visit(story, "#read")
    for key, text in ("d", "40 of 60"), ("ArrowLeft", "39 of 60"), ("j", "Cake"), ("d", "10 of 30"):
        page.keyboard.press(key)
        expect(selected(page)).to_contain_text(text)
    page.keyboard.press("K")
    dull = [prompt.text for split in SPLITS for prompt in story.run.prompts(split)]
    *_, before_last, last = re.findall(r"Question \d+\?", " ".join(dull))
    expect(selected(page)).to_contain_text(last)
    expect(page.locator("#prompts [aria-current]")).to_be_in_viewport()
    assert page.locator("#prompts li").count() < 25
    page.locator("#prompts [aria-current]").focus()
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(selected(page)).to_contain_text(before_last)
    page.keyboard.press("/")
    page.keyboard.type("cake")
    expect(page.locator("#count")).to_have_text("In 1 prompt, with 3 responses")


def test_the_first_screen_has_the_findings_and_the_pages_every_table(visit, study):
    page = visit(study)
    first = page.inner_text("[data-view=overview]")
    for answer in answers(study.data):
        assert all(said in first for said in (answer.finding, *answer.limits))
    assert study.data["model"] in first and "95% interval" in first
    numbers = re.compile(r"\d[\d.,]*\d|\d")
    shown = ""
    for link in page.locator("nav a").all():
        link.click()
        shown += " ".join(page.locator(".view:visible section").all_inner_texts())
    on_page = numbers.findall(shown)
    for make in SECTIONS["all"]:
        console = Console(file=io.StringIO(), width=400)
        console.print(*make(study.data))
        assert set(numbers.findall(console.file.getvalue())) <= set(on_page), make.__name__
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator("figure").count() == len(list(render(study.data, "svg")))
    assert page.locator("#section-probes:has(table) figure").get_attribute("data-name") == "layers"


def test_the_first_screen_names_a_mean_of_odds_and_what_a_hint_does(sums):
    rates = {"hinted": 0.75, "unhinted": 0.25, "raised": 0.5}
    hint = rates | {f"{name}_{end}": rates[name] for name in rates for end in ("low", "high")}
    what, hinted = overview(sums.data | {"hints": [hint | {"mentioned_if_followed": None}]})
    assert what[2][0].label.startswith("mean chance")
    assert [tile.value for tile in hinted[2]] == ["75%", "25%"]


def test_every_steered_response_can_be_read_beside_the_unsteered_one(visit, study, monkeypatch):
    page = visit(study, "#steering")
    page.click("#read-steered")
    steered = page.locator(".pane").first
    steered.get_by_role("link", name="Response #1").click()
    expect(steered.locator(".verdict")).to_contain_text("Response #1")
    prompt = re.search(r"prompt=(\w+)", page.url)[1]
    [view] = pick_views(study, prompt=prompt, method="fpcg", direction="toward", response=1)
    expect(steered.locator(".sentence")).to_have_text([one.strip() for one in view["sentences"]])
    steered.locator(".rejected summary").first.click()
    expect(steered.locator(".rejected[open] li")).to_have_count(2)
    expect(page.locator(".pane select").last).to_have_value("")

    monkeypatch.setattr(blocks, "REJECTED_BUDGET", 1)
    monkeypatch.setattr("analyses.explorer.results.render", lambda *_: [])  # figures are slow
    page = visit(Report(study.run), "#" + page.url.partition("#")[2])
    expect(steered.locator(".note")).to_contain_text("forelens show")
    steered.get_by_role("link", name="Response #0").click()
    expect(steered.locator(".rejected").first).to_be_visible()


def test_a_conversation_with_a_few_cuts_forced_answers_and_many_answers(visit, sums):
    page = visit(sums, "#read?step=2")
    expect(page.locator(".message small")).to_have_text(["user", "assistant", "user"])
    expect(page.locator(".share")).to_have_text(["18: 0%", "20: 95%", "7: 5%"])
    expect(page.locator(".reading")).to_contain_text("forced answer 0.10")
    expect(page.locator(".row.deciding .number")).to_have_text(["3", "4", "5", "6"])
    page.get_by_role("link", name="Response #1").click()
    expect(page.locator(".verdict")).to_contain_text("is not graded yet")
    page.get_by_role("link", name="Response #2").click()
    expect(page.locator(".quote")).to_have_text("◆ Step 5.")
    expect(page.locator(".verdict")).to_contain_text("drawn with a 0.05 chance of grade 1")
    expect(page.locator(".tally")).to_have_text("2 of 3 graded 1")
    expect(page.locator(".key").last).to_contain_text("others graded 1, forced")
    expect(page.locator(".row.deciding .tag")).to_have_text("◆ turns 0.30 → 0.80")


def test_a_branch_lies_at_its_sentence_with_its_effect_and_its_rollouts(visit, sums):
    page = visit(sums, "#read?has=branch")
    expect(page.locator("#count")).to_have_text("1 response to 1 prompt")
    expect(page.locator(".chart .branch")).to_have_count(2)
    branch = page.locator("[data-step='2'] .branch", has_text="“<b>Check</b> it.” written in")
    expect(branch).to_contain_text("over 10 rollouts, which is +1.00")
    branch.locator("summary").click()
    expect(branch.locator("li")).to_have_text(["graded 1Answer: 18"] * 10)


def test_a_phone_in_the_dark(visit, story):
    page = visit(story, "#read?step=40", width=360)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(21, 23, 28)")
    page.emulate_media(color_scheme="light")
    expect(selected(page)).to_be_in_viewport(ratio=1)
    page.get_by_role("button", name="Hide chart").click()
    assert page.locator(".transcript").bounding_box()["height"] > 500
    page.click("#show-list")
    page.locator("#prompts a").nth(1).click()
    expect(selected(page)).to_contain_text("Question")
    for link in page.locator("nav a").all():
        link.click()
        assert page.locator(".view:visible").evaluate("view => view.scrollWidth") <= 360


def test_it_works_in_a_notebooks_frame(visit, sums, tmp_path):
    page = visit(sums)
    (tmp_path / "notebook.html").write_text(f"<meta charset=utf-8>{sums._repr_html_()}", "utf-8")
    page.goto((tmp_path / "notebook.html").as_uri())
    frame = page.frame_locator("iframe")
    frame.get_by_role("link", name="Read the responses").click()
    expect(frame.locator(".verdict")).to_contain_text("It answers 18.")


def test_text_stays_text_in_the_page_and_the_terminal(visit, publish):
    response = [HOSTILE] * 12, [0.0] * 6 + [1.0] * 7
    report = publish({HOSTILE: [response]})
    page = visit(report, "#read?q=<img src=x>")
    assert HOSTILE in page.text_content(".message.asked")
    assert HOSTILE in page.text_content(".row.deciding")
    page.click("nav a[href='#sentences']")
    assert HOSTILE in page.text_content("#all-sentences")
    assert "owned" not in page.title() and page.locator("img[src=x]").count() == 0
    console = Console(file=io.StringIO(), width=200)
    console.print(trace_view(pick_views(report)[0], HOSTILE))
    printed = console.file.getvalue()
    assert "\x1b" not in printed and printed.count(r"[bold red]x[/] \x1b[2J") == 14
    assert "<script" not in report._repr_html_()


def test_a_cell_of_a_terminal_table_stays_text():
    made = table(HOSTILE)
    made.add_row(plain(HOSTILE, "bold"))
    html = to_html(made)
    assert "<img" not in html and html.count("&lt;img src=x&gt;") == 2


def test_the_words_of_a_section_stay_text(sums, monkeypatch, tmp_path):
    section = Section("name", HOSTILE, HOSTILE, plain(""), HOSTILE)
    makers = [lambda data: [section]]
    for stage in SECTIONS:
        monkeypatch.setitem(SECTIONS, stage, makers)
    html = sums.save_html(tmp_path / "report.html").read_text("utf-8")
    assert "<img src=x" not in html and html.count("&lt;img src=x&gt;") == 3
