// The reading view: the list, and one response or two side by side.

function findResponse(prompt, arm = "", number) {
  const own = inArm(prompt, arm).length ? inArm(prompt, arm) : inArm(prompt, "");
  return own.find((response) => String(response.number) === String(number)) ?? own[0] ?? prompt.responses[0];
}

/** The address of what a response is best held against: its unsteered twin, or one that ends otherwise. */
function besideChanges(prompt, response) {
  const own = inArm(prompt, "").filter((other) => other !== response);
  const worth = (other) => 2 * (other.grade !== null && other.grade !== response.grade) + other.resampled;
  const other = address.arm2 || response.arm
    ? findResponse(prompt, address.arm2, response.number)
    : own.sort((a, b) => worth(b) - worth(a))[0] ?? prompt.responses.at(-1);
  return { arm2: other.arm, response2: other.number, step2: null };
}

const linkToResponse = (prompt, response, step) => formatAddress({ view: "read", prompt, response, step });

async function showReader() {
  if (!run.byId.has(address.prompt)) {
    const { prompt, response } = run.first ?? { prompt: run.prompts[0].id };
    return go(linkTo({ prompt, response }), { replace: true });
  }
  const [wanted, prompt] = [address, run.byId.get(address.prompt)];
  await Promise.all([loadResponses(prompt), (address.arm || address.arm2) && loadRejected(prompt)]);
  if (wanted !== address) return;

  const comparing = address.response2 !== undefined;
  const shown = panes.slice(0, 1 + comparing);
  const responses = shown.map((pane) => findResponse(prompt, pane.value("arm"), pane.value("response")));
  const steps = Math.max(1, ...responses.map(({ sentences }) => sentences.length));
  if (!panes[0].node.isConnected) $("panes").append(panes[0].node);
  if (!comparing) panes[1].node.remove();
  else if (!panes[1].node.isConnected) $("panes").append(panes[1].node);
  fill($("question"), make("small", {}, { train: "training", val: "validation" }[prompt.split] ?? "test"), prompt.title);
  fill($("compare"), comparing ? "Show one" : "Compare");
  $("compare").hidden = prompt.responses.length < 2;
  $("compare").setAttribute("href", linkTo(
    comparing ? { arm2: null, response2: null, step2: null } : besideChanges(prompt, responses[0])));
  shown.forEach((pane, place) => pane.show(prompt, responses[place], steps));

  await updateMatches();
  if (wanted === address) markInList(prompt);
}

function linkToSteered() {
  const prompt = run.prompts.find(({ responses }) => responses.some(({ arm }) => arm));
  const { arm, number } = prompt?.responses.find((response) => response.arm) ?? {};
  return formatAddress({ view: "read", prompt: prompt?.id, arm, response: number, response2: number, among: arm });
}
