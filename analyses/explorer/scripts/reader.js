// The reading view: the list, and one response or two side by side.

/** Without a number, the arm's first. */
const findResponse = (prompt, arm = "", number) =>
  inArm(prompt, arm).find((response) => number === undefined || String(response.number) === String(number));

/** By its id, or by the start of it that a table shows. */
function findPrompt(id) {
  if (run.byId.has(id)) return run.byId.get(id);
  const starting = run.prompts.filter((prompt) => prompt.id.startsWith(id));
  return starting.length === 1 ? starting[0] : undefined;
}

/** The address of what a response is best held against: its twin in another arm, or one that ends otherwise. */
function besideChanges(prompt, response) {
  const worth = (other) =>
    8 * (other.arm === (address.arm2 ?? "")) + 4 * (other.number === response.number)
    + 2 * (other.grade !== null && other.grade !== response.grade) + other.resampled;
  const [other] = prompt.responses.filter((one) => one !== response).sort((a, b) => worth(b) - worth(a));
  return { arm2: other?.arm, response2: other?.number, step2: null };
}

const linkToResponse = (prompt, response, step) => formatAddress({ view: "read", prompt, response, step });

async function showReader() {
  const wanted = address;
  await updateMatches();
  if (wanted !== address) return;
  if (!address.prompt) {
    const match = defaultMatch();
    return match ? go(linkToMatch(match), { replace: true }) : showNothing("No response matches the search and the filters.");
  }
  list.left = null;
  const prompt = findPrompt(address.prompt);
  if (!prompt) return showNothing(`This file has no prompt ${address.prompt}. The link may be to another run.`);

  const shown = panes.slice(0, address.response2 === undefined ? 1 : 2);
  const responses = shown.map((pane) => findResponse(prompt, pane.value("arm"), pane.value("response")));
  const lacking = shown[responses.indexOf(undefined)];
  if (lacking) {
    return showNothing(`That prompt has no response #${lacking.value("response") ?? 0} ${lacking.value("arm") ?? "without steering"} in this file.`);
  }
  if (responses[0] === responses[1]) return go(linkTo(besideChanges(prompt, responses[0])), { replace: true });
  await Promise.all([loadResponses(prompt), (address.arm || address.arm2) && loadRejected(prompt)]);
  if (wanted === address) showResponses(prompt, responses);
}

function showNothing(reason) {
  fill($("nothing"), reason, " ", make("a", { href: "#read" }, "Show every response"));
  fill($("question"));
  fill($("panes"));
  $("nothing").hidden = false;
  $("compare").hidden = $("unmatched").hidden = true;
  for (const pane of panes) pane.response = null;
  markInList(null);
}

function showResponses(prompt, responses) {
  const [comparing, wasComparing] = [responses.length > 1, panes[1].node.isConnected];
  if (!panes[0].node.isConnected) $("panes").append(panes[0].node);
  if (!comparing) panes[1].node.remove();
  else if (!panes[1].node.isConnected) $("panes").append(panes[1].node);
  fill($("question"), make("small", {}, { train: "training", val: "validation" }[prompt.split] ?? "test"), prompt.title);
  fill($("compare"), comparing ? "Show one" : "Compare");
  $("nothing").hidden = true;
  $("unmatched").hidden = Boolean(matchOf(prompt, responses[0]));
  $("compare").hidden = prompt.responses.length < 2;
  $("compare").setAttribute("href", linkTo(
    comparing ? { arm2: null, response2: null, step2: null } : besideChanges(prompt, responses[0])));

  const steps = Math.max(1, ...responses.map(({ sentences }) => sentences.length));
  const moved = responses.map((response, place) => panes[place].show(prompt, response, steps, responses[1 - place]));
  for (const pane of panes.slice(0, responses.length)) pane.scrollToSelection();
  // On a phone the panes lie one above the other.
  panes[wasComparing && moved[1] && !moved[0] ? 1 : 0].scrollToPane();
  markInList(prompt);
}

function linkToSteered() {
  const prompt = run.prompts.find(({ responses }) => responses.some(({ arm }) => arm));
  const { arm, number } = prompt?.responses.find((response) => response.arm) ?? {};
  return formatAddress({ view: "read", prompt: prompt?.id, arm, response: number, response2: number });
}
