// The filters and the list of prompts. Only the rows near the screen exist.

const ROW_HEIGHT = 66;
const SPARE_ROWS = 4;
const MOST_DOTS = 16;
const list = { entries: [], rows: new Map(), filters: null, prompt: null };

const linkToMatch = ({ prompt, response, step }) => linkTo({
  prompt: prompt.id, arm: response.arm, response: response.number, step, step2: null,
  ...(address.response2 && prompt.id !== list.prompt?.id ? besideChanges(prompt, response) : {}),
});

/** The match that a prompt opens on: a hit in the response itself, or else the largest change. */
function bestMatch({ matches }) {
  const worth = ({ response, step }) => 4 * Boolean(step) + interest(response) + response.resampled / 100;
  return matches.reduce((best, match) => (worth(match) > worth(best) ? match : best));
}

function setUpList() {
  const form = $("filters");
  fill(form.elements.among, run.arms.map((arm) => make("option", { value: arm }, arm || "Unsteered")));
  form.elements.among.hidden = run.arms.length < 2;
  const every = run.prompts.flatMap(({ responses }) => responses);
  for (const option of form.elements.has.options) option.disabled = !every.some((one) => passes(one, { has: option.value }));
  form.addEventListener("input", ({ target }) => go(linkTo({ [target.name]: target.value }), { replace: true }));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    stepThroughMatches(1);
  });
  $("previous").addEventListener("click", () => stepThroughMatches(-1));
  $("next").addEventListener("click", () => stepThroughMatches(1));
  $("show-list").addEventListener("click", () => showListOnPhone($("show-list").ariaExpanded !== "true"));
  $("prompts").addEventListener("click", () => showListOnPhone(false));
  $("prompts").addEventListener("scroll", drawRows);
  new ResizeObserver(drawRows).observe($("prompts"));
}

const showListOnPhone = (shown) => ($("show-list").ariaExpanded = String(shown));

async function updateMatches() {
  const filters = JSON.stringify(FILTERS.map((name) => address[name]));
  for (const name of FILTERS) {
    const [control, value] = [$("filters").elements[name], address[name] ?? ""];
    if (control.value !== value) control.value = value;
  }
  if (filters === list.filters) return;
  list.filters = filters;
  $("count").textContent = "Searching…";
  const entries = await findMatches(address);
  if (filters !== list.filters) return;
  list.entries = entries;
  list.rows.clear();
  const responses = entries.reduce((sum, { matches }) => sum + matches.length, 0);
  $("count").textContent = responses
    ? `${counted(responses, "response")} to ${counted(entries.length, "prompt")}`
    : "No response matches";
  fill($("prompts"), make("ol", { style: `height:${entries.length * ROW_HEIGHT}px` }));
  $("prompts").scrollTop = 0;
}

function markInList(prompt) {
  const [box, place] = [$("prompts"), list.entries.findIndex((entry) => entry.prompt === prompt)];
  const below = place * ROW_HEIGHT - box.scrollTop;
  if (prompt !== list.prompt && place >= 0 && (below < 0 || below + ROW_HEIGHT > box.clientHeight)) {
    box.scrollTop = (place - Math.floor(box.clientHeight / ROW_HEIGHT / 2)) * ROW_HEIGHT;
  }
  list.prompt = prompt;
  drawRows();
}

function drawRows() {
  const box = $("prompts");
  const first = Math.max(0, Math.floor(box.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
  const end = Math.min(list.entries.length, first + Math.ceil(box.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS);
  for (const [place, row] of list.rows) {
    if (place < first || place >= end) {
      row.remove();
      list.rows.delete(place);
    }
  }
  // Rows that stay are not remade, so the keyboard keeps its place.
  for (let place = end - 1; place >= first; place--) {
    const entry = list.entries[place];
    if (!list.rows.has(place)) {
      list.rows.set(place, box.firstChild.insertBefore(promptRow(entry, place), list.rows.get(place + 1) ?? null));
    }
    const link = list.rows.get(place).firstChild;
    setAttribute(link, "href", linkToMatch(bestMatch(entry)));
    setAttribute(link, "aria-current", entry.prompt === list.prompt && "true");
  }
}

function promptRow(entry, place) {
  const { prompt, responses } = entry;
  const ones = responses.filter(({ grade }) => grade === 1).length;
  const { response, step } = bestMatch(entry);
  const change = response.jump ?? response.turn;
  const pattern = searchPattern(address.q);
  const text = step ? response.sentences[step - 1].trim() : prompt.title;
  const start = step ? text.lastIndexOf(" ", text.search(pattern) - 20) + 1 : 0;
  const dots = responses.length <= MOST_DOTS && responses.map(({ grade }) => grade).sort().map(dot);
  return make("li", { style: `top:${place * ROW_HEIGHT}px;height:${ROW_HEIGHT}px` }, make("a", {},
    make("span", { class: "clip" }, start > 0 && "…", marked(text.slice(start), pattern)),
    make("small", {},
      make("span", { class: "dots" }, dots),
      make("span", { class: "tally" }, `${ones} of ${responses.length} graded 1`),
      change !== null && make("span", { class: "jump", title: "The largest change of mind" }, `↕${fixed(change)}`))));
}

function stepThroughMatches(by) {
  const matches = list.entries.flatMap((entry) => entry.matches);
  const place = matches.findIndex(({ response }) => response === panes[0].response);
  const unseen = place >= 0 && matches[place].step > 0 && address.step === undefined;
  if (matches.length) go(linkToMatch(matches.at(place < 0 ? 0 : (place + (unseen ? 0 : by)) % matches.length)));
}

function stepThroughPrompts(by) {
  const { entries } = list;
  const place = entries.findIndex(({ prompt }) => prompt === list.prompt);
  if (entries.length) go(linkToMatch(bestMatch(entries.at(place < 0 ? 0 : (place + by) % entries.length))));
}
