// The filters and the list of prompts. Only the rows near the screen exist.

const ROW_HEIGHT = 66;
const SPARE_ROWS = 4;
const MOST_DOTS = 16;
// `left` is what was open when a filter last changed. It stays open if it still matches.
const list = { entries: [], rows: new Map(), filters: null, found: null, prompt: null, left: null };

const linkToMatch = ({ prompt, response, step }) => linkTo({
  prompt: prompt.id, arm: response.arm, response: response.number, step, step2: null,
  ...(address.response2 && prompt.id !== list.prompt?.id ? besideChanges(prompt, response) : {}),
});

/** The match that a prompt opens on: the one with the largest change. */
function bestMatch({ matches }) {
  const worth = ({ response }) => interest(response) + response.resampled / 100;
  return matches.reduce((best, match) => (worth(match) > worth(best) ? match : best));
}

function setUpList() {
  const form = $("filters");
  fill(form.elements.arm, run.arms.map((arm) => make("option", { value: arm }, arm || "Unsteered")));
  form.elements.arm.hidden = run.arms.length < 2;
  const every = run.prompts.flatMap(({ responses }) => responses);
  for (const option of form.elements.has.options) option.disabled = !every.some((one) => passes(one, { has: option.value }));
  form.addEventListener("input", ({ target }) => changeFilter({ [target.name]: target.value }));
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

const WITH_NONE_OPEN = { prompt: null, response: null, step: null };

function changeFilter(change) {
  if (address.prompt) list.left = address;
  go(linkTo({ ...change, ...WITH_NONE_OPEN }), { replace: "q" in change }); // Back skips each letter typed
}

/** The match to open when the address names none: the nearest to what was open, or the most telling. */
function defaultMatch() {
  const wanted = list.left ?? run.first ?? {};
  const entry = list.entries.find(({ prompt }) => prompt.id === wanted.prompt) ?? list.entries[0];
  const isWanted = ({ prompt, response }) => prompt.id === wanted.prompt && String(response.number) === String(wanted.response);
  const match = entry && (entry.matches.find(isWanted) ?? bestMatch(entry));
  const stays = match && match.response === panes[0].response;
  return match && { ...match, step: match.step ?? address.step ?? (stays ? wanted.step : null) };
}

const matchOf = (prompt, response) =>
  list.entries.find((entry) => entry.prompt === prompt)?.matches.find((match) => match.response === response);

function showListOnPhone(shown) {
  $("show-list").ariaExpanded = String(shown);
  for (const pane of panes) if (pane.response && pane.node.isConnected) pane.scrollToSelection();
}

/** Resolves once the list is that of the address's filters, unless they have changed again. */
async function updateMatches() {
  const filters = JSON.stringify(FILTERS.map((name) => address[name]));
  for (const control of $("filters").elements) {
    if (control.value !== (address[control.name] ?? "")) control.value = address[control.name] ?? "";
  }
  const isNew = filters !== list.filters;
  if (isNew) {
    $("count").textContent = "Searching…";
    Object.assign(list, { filters, found: findMatches(address) });
  }
  const found = await list.found;
  if (filters !== list.filters) return;
  drawCount(found);
  if (list.entries === found.entries) return;
  list.entries = found.entries;
  list.rows.clear();
  fill($("prompts"), make("ol", { style: `height:${list.entries.length * ROW_HEIGHT}px` }));
  $("prompts").scrollTop = 0;
}

function drawCount({ scope, entries, others }) {
  const responses = (own) => counted(own.reduce((sum, { matches }) => sum + matches.length, 0), "response");
  const prompts = (own) => counted(own.length, "prompt");
  $("count").textContent = !entries.length ? "No response matches"
    : scope === "prompts" ? `In ${prompts(entries)}, with ${responses(entries)}`
    : `${scope ? "In " : ""}${responses(entries)} to ${prompts(entries)}`;
  const inPrompts = scope === "prompts";
  fill($("other-hits"), others.length > 0 && `also in ${inPrompts ? responses(others) : prompts(others)}`);
  setAttribute($("other-hits"), "href", others.length > 0 && linkTo({ in: inPrompts ? null : "prompts", ...WITH_NONE_OPEN }));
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
  const change = Math.max(response.jump, response.turn) || null;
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
  if (matches.length) go(linkToMatch(matches.at(place < 0 ? 0 : (place + by) % matches.length)));
}

function stepThroughPrompts(by) {
  const { entries } = list;
  const place = entries.findIndex(({ prompt }) => prompt === list.prompt);
  if (entries.length) go(linkToMatch(bestMatch(entries.at(place < 0 ? 0 : (place + by) % entries.length))));
}
